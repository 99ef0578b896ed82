package web

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"golang.org/x/sync/singleflight"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const ttl = time.Hour

type report struct {
	ID     int
	Title  string
	Totals []float64
}

var sample = report{ID: 7, Title: "Sales by region, first quarter", Totals: []float64{1204.5, 88.25, 930, 17.75}}

type (
	loader = func(context.Context) (report, error)
	// getter is one client's way to read through its cache.
	getter = func(ctx context.Context, key string, load loader) (report, error)
	// contender makes a client with connections of its own.
	contender = func(*testing.B, *testserver.Redis) getter
)

func withQlock(b *testing.B, server *testserver.Redis) getter {
	rdb := server.Client(b)
	return dedupe.New[report](harness.NewLocks(b, rdb), rdb, "reports", dedupe.WithTTL(ttl)).Get
}

func withSingleflight(b *testing.B, server *testserver.Redis) getter {
	rdb := server.Client(b)
	var group singleflight.Group
	return func(ctx context.Context, key string, load loader) (report, error) {
		value, err, _ := group.Do(key, func() (any, error) { return readThrough(ctx, rdb, key, load) })
		return value.(report), err
	}
}

func withRedsync(b *testing.B, server *testserver.Redis) getter {
	rdb := server.Client(b)
	newMutex := mutexes(rdb)
	return func(ctx context.Context, key string, load loader) (report, error) {
		if value, err := read(ctx, rdb, key); !errors.Is(err, redis.Nil) {
			return value, err
		}
		mutex := newMutex("lock:" + key)
		if err := mutex.LockContext(ctx); err != nil {
			return report{}, err
		}
		defer func() { _, _ = mutex.UnlockContext(context.WithoutCancel(ctx)) }()
		return readThrough(ctx, rdb, key, load)
	}
}

func withRueidisaside(b *testing.B, server *testserver.Redis) getter {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{
		ClientOption: rueidis.ClientOption{InitAddress: []string{server.Addr}},
	})
	harness.Check(b, err)
	b.Cleanup(client.Close)
	return func(ctx context.Context, key string, load loader) (value report, err error) {
		text, err := client.Get(ctx, ttl, key, func(ctx context.Context, _ string) (string, error) {
			data, err := loadJSON(ctx, load)
			return string(data), err
		})
		if err == nil {
			err = json.Unmarshal([]byte(text), &value)
		}
		return value, err
	}
}

func read(ctx context.Context, rdb *redis.Client, key string) (value report, err error) {
	data, err := rdb.Get(ctx, key).Bytes()
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}

func readThrough(ctx context.Context, rdb *redis.Client, key string, load loader) (report, error) {
	value, err := read(ctx, rdb, key)
	if !errors.Is(err, redis.Nil) {
		return value, err
	}
	data, err := loadJSON(ctx, load)
	if err != nil {
		return value, err
	}
	err = errors.Join(json.Unmarshal(data, &value), rdb.Set(ctx, key, data, ttl).Err())
	return value, err
}

func loadJSON(ctx context.Context, load loader) ([]byte, error) {
	value, err := load(ctx)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}
