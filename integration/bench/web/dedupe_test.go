package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/postgres"
)

const (
	loadTime = 100 * time.Millisecond
	deadline = 5 * time.Second
)

// BenchmarkDedupeStampede has 1,000 callers on 4 clients miss one key, with a
// loader of 100 ms. It reports the loads, the time until the last caller returned
// over one load's time, and the callers that reached their 5 s deadline.
func BenchmarkDedupeStampede(b *testing.B) {
	stampede(b, 5, nil, map[string]contender{
		"qlock":        withQlock,
		"singleflight": withSingleflight,
		"redsync":      withRedsync,
		"rueidisaside": withRueidisaside,
	})
}

// BenchmarkDedupeFailingLoader is the same with a loader that fails after 100 ms.
func BenchmarkDedupeFailingLoader(b *testing.B) {
	stampede(b, 3, errors.New("the source is down"), map[string]contender{
		"qlock":        withQlock,
		"singleflight": withSingleflight,
		"rueidisaside": withRueidisaside,
	})
}

func stampede(b *testing.B, rounds int, loadErr error, contenders map[string]contender) {
	server := testserver.StartRedis(b)
	fleets := map[string][]getter{}
	for name, connect := range contenders {
		for range 4 {
			get := connect(b, server)
			harness.Together(20, func(i int) { mustGet(b, get, fmt.Sprint(name, "-warm-", i)) })
			fleets[name] = append(fleets[name], get)
		}
	}

	harness.Interleave(rounds, maps.Keys(fleets), func(round int, name string) harness.Figures {
		var loads, late atomic.Int64
		load := func(context.Context) (report, error) {
			loads.Add(1)
			time.Sleep(loadTime)
			return sample, loadErr
		}
		fleet, key := fleets[name], name+strconv.Itoa(round)
		ctx, cancel := context.WithTimeout(b.Context(), deadline)
		took := harness.Together(1000, func(i int) {
			value, err := fleet[i%len(fleet)](ctx, key, load)
			switch {
			case err != nil && ctx.Err() != nil:
				late.Add(1)
			case (err != nil) != (loadErr != nil), err == nil && value.ID != sample.ID:
				b.Errorf("%s gave %v, %v", name, value, err)
			}
		})
		cancel()
		return harness.Figures{
			"loads":     float64(loads.Load()),
			"x-load":    float64(took) / float64(loadTime),
			"timed-out": float64(late.Load()),
		}
	}).ReportMedians(b)
}

// BenchmarkDedupeHit reports the time of a hit over that of a bare GET plus
// decoding, with contexts that can be cancelled, as a request's can. The callers
// read a key each, or all the same key.
func BenchmarkDedupeHit(b *testing.B) {
	server := testserver.StartRedis(b)
	rdb := server.Client(b)
	compareHits(b, withQlock(b, server), func(ctx context.Context, key string, load loader) (report, error) {
		return readThrough(ctx, rdb, key, load)
	})
}

// BenchmarkDedupeHitOnPostgreSQL is the same against a bare prepared SELECT by primary key.
func BenchmarkDedupeHitOnPostgreSQL(b *testing.B) {
	pool, err := pgxpool.New(b.Context(), testserver.PostgresDatabase(b))
	harness.Check(b, err)
	defer pool.Close()
	harness.Check(b, postgres.Migrate(b.Context(), pool))
	data, err := json.Marshal(sample)
	harness.Check(b, err)
	_, err = pool.Exec(b.Context(), "CREATE TABLE bare (id text PRIMARY KEY, body bytea NOT NULL)")
	harness.Check(b, err)
	_, err = pool.Exec(b.Context(), "INSERT INTO bare SELECT n::text, $1 FROM generate_series(0, 31) AS n", data)
	harness.Check(b, err)
	locks := core.NewInMemory()
	defer locks.Close()
	cache := dedupe.Open[report](locks, postgres.New(pool), "reports", dedupe.WithTTL(ttl))
	compareHits(b, cache.Get, func(ctx context.Context, key string, _ loader) (value report, _ error) {
		var body []byte
		if err := pool.QueryRow(ctx, "SELECT body FROM bare WHERE id = $1", key).Scan(&body); err != nil {
			return value, err
		}
		err := json.Unmarshal(body, &value)
		return value, err
	})
}

func compareHits(b *testing.B, cached, bare getter) {
	for _, shape := range []struct{ callers, keys int }{{1, 1}, {32, 32}, {32, 1}} {
		b.Run(fmt.Sprintf("callers=%d/keys=%d", shape.callers, shape.keys), func(b *testing.B) {
			const hits = 1600
			measure := func(get getter) float64 {
				took := harness.Together(shape.callers, func(i int) {
					key := strconv.Itoa(i % shape.keys)
					for range hits / shape.callers {
						mustGet(b, get, key)
					}
				})
				return float64(took) / hits
			}
			measure(cached) // fills the cache and the pool
			measure(bare)

			samples := harness.Samples{}
			for range 101 { // a round is short, and can be off by half
				ours, theirs := measure(cached), measure(bare)
				samples.Add(harness.Figures{"qlock-ns/hit": ours, "bare-ns/hit": theirs, "qlock-x-bare": ours / theirs})
			}
			samples.ReportMedians(b)
		})
	}
}

// BenchmarkDedupeHitBesideTheRelease gives the hits a second on Redis over those of the last release.
func BenchmarkDedupeHitBesideTheRelease(b *testing.B) {
	builds, server := harness.BuildBoth(b, "testdata/hits/main.go"), testserver.StartRedis(b)
	for _, callers := range []string{"1", "32"} {
		b.Run("callers="+callers, func(b *testing.B) { builds.Compare(b, 21, "hits/s", "-redis", server.Addr, "-callers", callers) })
	}
}

func mustGet(b *testing.B, get getter, key string) {
	value, err := get(b.Context(), key, func(context.Context) (report, error) { return sample, nil })
	if err != nil || value.ID != sample.ID {
		b.Errorf("got %v, %v", value, err)
	}
}

// timeEach returns the nanoseconds that one of n calls takes.
func timeEach(n int, call func()) float64 {
	start := time.Now()
	for range n {
		call()
	}
	return float64(time.Since(start)) / float64(n)
}

// BenchmarkDedupeGetMany reports the time for 200 warm keys over that of one MGET and its decoding.
func BenchmarkDedupeGetMany(b *testing.B) {
	rdb := testserver.StartRedis(b).Client(b)
	cache, keys := dedupe.New[report](harness.NewLocks(b, rdb), rdb, "reports", dedupe.WithTTL(time.Hour)), make([]string, 200)
	data, err := json.Marshal(sample)
	harness.Check(b, err)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
		harness.Check(b, errors.Join(cache.Set(b.Context(), keys[i], sample), rdb.Set(b.Context(), keys[i], data, 0).Err()))
	}
	cached := func() {
		_, err := cache.GetMany(b.Context(), keys, func(context.Context, []string) (map[string]report, error) { return nil, errors.New("a miss") })
		harness.Check(b, err)
	}
	bare := func() {
		page := make(map[string]report, len(keys))
		for i, raw := range rdb.MGet(b.Context(), keys...).Val() {
			var value report
			harness.Check(b, json.Unmarshal([]byte(raw.(string)), &value))
			page[keys[i]] = value
		}
	}
	samples := harness.Samples{}
	for range 15 {
		ours, theirs := timeEach(50, cached), timeEach(50, bare)
		samples.Add(harness.Figures{"qlock-ns/page": ours, "bare-ns/page": theirs, "qlock-x-bare": ours / theirs})
	}
	samples.ReportMedians(b)
}

// BenchmarkDedupeLocal reports how many times faster a local hit is than one in Redis.
func BenchmarkDedupeLocal(b *testing.B) {
	rdb := testserver.StartRedis(b).Client(b)
	locks := harness.NewLocks(b, rdb)
	remote, local := dedupe.New[report](locks, rdb, "reports"), dedupe.New[report](locks, rdb, "reports", dedupe.WithLocal(1000, time.Minute))
	samples := harness.Samples{}
	for range 15 {
		near, far := timeEach(20_000, func() { mustGet(b, local.Get, "k") }), timeEach(1000, func() { mustGet(b, remote.Get, "k") })
		samples.Add(harness.Figures{"local-ns/hit": near, "redis-ns/hit": far, "times-faster": far / near})
	}
	samples.ReportMedians(b)
}
