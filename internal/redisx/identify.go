// Package redisx is the go-redis plumbing that the Redis store and dedupe share:
// what stands behind a client, which primary has a key, and what an error means.
package redisx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// Target is what a user's client reaches.
type Target struct {
	// Client is the one to send commands to.
	Client redis.UniversalClient
	// Single and Cluster are the driver's own client behind it. Both are nil
	// if it reaches one endpoint in a way that cannot be seen.
	Single  *redis.Client
	Cluster *redis.ClusterClient
}

var errNil = errors.New("the Redis client is nil")

// Identify looks through any wrappers around rdb, and refuses the clients that
// can keep one key on two servers. It does no I/O.
//
// A type switch would not do: applications wrap the interface, and so does the
// driver's AutoPipeliner, which has no method that returns what it wraps.
func Identify(rdb redis.UniversalClient) (Target, error) {
	target := Target{Client: rdb}
	inner := unwrap(reflect.ValueOf(rdb))
	if !inner.IsValid() {
		return target, errNil
	}
	switch driverType(inner) {
	case "Client":
		target.Single = (*redis.Client)(inner.UnsafePointer())
	case "ClusterClient":
		target.Cluster = (*redis.ClusterClient)(inner.UnsafePointer())
	case "Ring":
		return target, errors.New("a redis.Ring moves keys when a shard is down, which would grant a lock twice")
	case "MultiDBClient":
		return target, errors.New("a redis.MultiDBClient switches between databases, which would grant a lock twice")
	default:
		// Only the client of one server takes a transaction that has no key.
		if rdb.Watch(context.Background(), func(*redis.Tx) error { return nil }) != nil {
			return target, fmt.Errorf("a %T hides a client of several servers: pass the *redis.ClusterClient itself", rdb)
		}
	}
	// An AutoPipeliner ignores contexts, and adds nothing to commands that are
	// batched already. Its hooks are those of the client behind it.
	if auto := driverType(reflect.ValueOf(rdb)) == "AutoPipeliner"; auto && target.Cluster != nil {
		target.Client = target.Cluster
	} else if auto && target.Single != nil {
		target.Client = target.Single
	}
	return target, nil
}

// driverType returns the name of the go-redis type that v points to, or "". It goes by
// name since older versions lack some of them.
func driverType(v reflect.Value) string {
	if t := v.Type(); t.Kind() == reflect.Pointer && t.Elem().PkgPath() == reflect.TypeFor[redis.Client]().PkgPath() {
		return t.Elem().Name()
	}
	return ""
}

// unwrap returns the innermost client in v, or the zero Value if that is nil.
func unwrap(v reflect.Value) reflect.Value {
	const deepest = 16 // a wrapper can refer to itself
	for range deepest {
		if v.Kind() == reflect.Interface {
			v = v.Elem()
		}
		if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
			return reflect.Value{}
		}
		switch driverType(v) {
		case "Client", "ClusterClient", "Ring", "MultiDBClient":
			return v
		}
		inner, found := wrapped(reflect.Indirect(v))
		if !found {
			break
		}
		v = inner
	}
	return v
}

// wrapped returns the client that a struct embeds or, failing that, its only
// field that holds one.
func wrapped(wrapper reflect.Value) (inner reflect.Value, found bool) {
	if wrapper.Kind() != reflect.Struct {
		return inner, false
	}
	clients := 0
	for field, value := range wrapper.Fields() {
		if value.Kind() == reflect.Interface && !value.IsNil() {
			value = value.Elem()
		}
		client := reflect.TypeFor[redis.UniversalClient]()
		switch {
		case !value.Type().Implements(client) && !reflect.PointerTo(value.Type()).Implements(client):
		case field.Anonymous:
			return value, true
		case !value.IsZero():
			inner, clients = value, clients+1
		}
	}
	return inner, clients == 1
}

// Info returns the fields of INFO, from all its sections.
func Info(ctx context.Context, rdb redis.UniversalClient) (map[string]string, error) {
	cmd := redis.NewInfoCmd(ctx, "info")
	err := rdb.Process(ctx, cmd)
	fields := map[string]string{}
	for _, section := range cmd.Val() {
		maps.Copy(fields, section)
	}
	return fields, err
}
