package redisx

import (
	"reflect"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// qlock builds with versions of go-redis that lack some of these options, so it
// reaches those by name.

var cacheOptions = []string{"ClientSideCache", "ClientSideCacheConfig"}

// option returns a field of a go-redis options struct, or the zero Value.
func option[O redis.Options | redis.ClusterOptions](options *O, name string) reflect.Value {
	return reflect.ValueOf(options).Elem().FieldByName(name)
}

func isSet(option reflect.Value) bool { return option.IsValid() && !option.IsZero() }

func hasConnectHooks[O redis.Options | redis.ClusterOptions](options *O) bool {
	hooks := []string{"CredentialsProvider", "CredentialsProviderContext", "StreamingCredentialsProvider", "OnConnect"}
	return slices.ContainsFunc(hooks, func(name string) bool { return isSet(option(options, name)) })
}

// HasConnectHooks reports whether making a connection runs code of the application's.
func (t Target) HasConnectHooks() bool {
	return t.Single != nil && hasConnectHooks(t.Single.Options()) || t.Cluster != nil && hasConnectHooks(t.Cluster.Options())
}

// Seeds returns the options for a bare connection to each address that a cluster's client was given.
func Seeds(cluster *redis.ClusterClient) (seeds []*redis.Options) {
	o := cluster.Options()
	for _, addr := range o.Addrs {
		seed := &redis.Options{Network: "tcp", Addr: addr, Dialer: o.Dialer, DialTimeout: o.DialTimeout, TLSConfig: o.TLSConfig}
		if seed.Dialer == nil {
			seed.Dialer = redis.NewDialer(seed)
		}
		seeds = append(seeds, seed)
	}
	return seeds
}

// OwnOptions returns the options of client, for a client with a small pool of its own.
func OwnOptions(client *redis.Client) *redis.Options {
	options := new(*client.Options())
	options.PoolSize, options.MaxActiveConns, options.MinIdleConns = 8, 0, 0
	for _, name := range append([]string{"PipelineMinIdleConns", "PushNotificationProcessor"}, cacheOptions...) {
		if field := option(options, name); field.IsValid() {
			field.SetZero()
		}
	}
	// The user's client writes to its own when it connects, under a lock that is not exported.
	if field := option(options, "MaintNotificationsConfig"); field.IsValid() {
		field.Set(reflect.New(field.Type().Elem()))
		field.Elem().FieldByName("Mode").SetString("disabled")
	}
	return options
}

// impatientOptions are [OwnOptions] for one connection, with which nothing is tried twice.
func impatientOptions(client *redis.Client, dialTimeout time.Duration) *redis.Options {
	options := OwnOptions(client)
	options.PoolSize, options.MaxRetries, options.DialTimeout = 1, -1, dialTimeout
	if tries := option(options, "DialerRetries"); tries.IsValid() {
		tries.SetInt(1)
	}
	return options
}

// NewImpatient returns a client of its own for one try to reach the server of like.
func NewImpatient(like *redis.Client, dialTimeout time.Duration) *redis.Client {
	options := impatientOptions(like, dialTimeout)
	options.PoolSize = 2 // as many failures as that start a goroutine that goes on dialling
	return redis.NewClient(options)
}

// MayReadStale reports whether a GET may be answered by a replica or by the driver's
// client-side cache, both of which lag behind writes.
func (t Target) MayReadStale() bool {
	for _, name := range cacheOptions {
		field := option(new(redis.Options), name)
		switch {
		case t.Single != nil:
			field = option(t.Single.Options(), name)
		case t.Cluster != nil:
			field = option(t.Cluster.Options(), name)
		case field.IsValid():
			return true // its options cannot be seen
		}
		if isSet(field) {
			return true
		}
	}
	return t.Cluster != nil && t.Cluster.Options().ReadOnly
}
