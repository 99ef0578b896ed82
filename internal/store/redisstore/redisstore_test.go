package redisstore

import (
	"errors"
	"flag"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	// Seeded, unless the command line says otherwise.
	_ = flag.Set("rapid.seed", "20261225")
	_ = flag.Set("rapid.nofailfile", "true")
	goleak.VerifyTestMain(m)
}

// opener gives each store a prefix of its own: p1, p2 and so on.
func opener(rdb redis.UniversalClient) storetest.Opener {
	var n atomic.Int64
	return func(tb testing.TB, clock store.Clock, listener store.Listener) store.Store {
		config := Config{
			Prefix: "p" + strconv.FormatInt(n.Add(1), 10), Client: storetest.Client, Logger: zap.NewNop(), Clock: clock,
			Dispatch: dispatch.Config{Listener: listener, Liveness: 10 * time.Second, Timeout: time.Minute, Cooldown: time.Second, Failures: 3},
		}
		s, err := New(rdb, config)
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(s.Close)
		return s
	}
}

func TestConformance(t *testing.T) {
	eachEngine(t, func(t *testing.T, _ *redis.Client, open storetest.Opener) { storetest.Run(t, open) })
}

func mutex(name, id string) store.Acquire {
	return store.Acquire{Lock: name, ID: id, Terms: store.Terms{
		Client: storetest.Client, Liveness: 10 * time.Second, Weight: 1, Limit: 1,
	}}
}

func TestUnknownDataFailsClosedAndAlone(t *testing.T) {
	rdb, ctx := testserver.StartRedis(t).Client(t), t.Context()
	rig := storetest.NewRig(t, opener(rdb))
	rdb.Set(ctx, "p1:l:string", "2 from the future", 0)
	rdb.ZAdd(ctx, "p1:l:queue", redis.Z{Member: "#2 from the future"})
	rdb.LPush(ctx, "p1:l:list", "foreign")

	// Sent together, many of these share a script call.
	var wg sync.WaitGroup
	for i := range 200 {
		name := []string{"string", "queue", "list", "good" + strconv.Itoa(i)}[i%4]
		wg.Go(func() {
			result, err := rig.Try(mutex(name, "a"))
			if good := i%4 == 3; good && result.State != store.Held || !good && !errors.Is(err, store.ErrUnreadable) {
				t.Errorf("%s: state %c, error %v", name, result.State, err)
			}
		})
	}
	wg.Wait()
	if rdb.Get(ctx, "p1:l:string").Val() != "2 from the future" || rdb.ZCard(ctx, "p1:l:queue").Val() != 1 {
		t.Error("the unknown data was changed")
	}
}

// These are the bytes of format 1. Every later release must read them, so this
// test may grow but never change.
func TestFormat1IsWrittenAndRead(t *testing.T) { eachEngine(t, writeAndReadFormat1) }

func writeAndReadFormat1(t *testing.T, rdb *redis.Client, open storetest.Opener) {
	rig, ctx := storetest.NewRig(t, open), t.Context()
	const now = "1800000000123457"
	text := func(want string) {
		t.Helper()
		if got := rdb.Get(ctx, "p1:l:k").Val(); got != want {
			t.Fatalf("the key holds %q, want %q", got, want)
		}
	}
	rig.Do(mutex("k", "a"))
	text("1 " + now + " " + now + " " + now + " a 10000000 0 1 1 me  ")

	waiter := mutex("k", "b")
	waiter.About, waiter.Job = "h=host", "ns/q/7"
	rig.Do(waiter)
	rig.Do(store.Park{Lock: "k", ID: "b", Keep: time.Minute, Grace: time.Second, Job: waiter.Job})
	want := []string{
		"#1 " + now + " 2 1 1 0 0 1800000060123457 2 1 0 0 1 0 ",
		"d1800000010123457a",
		"d1800000060123457@ns/q/7",
		"h0000000000001" + now + " a",
		"p100000000000002 @ns/q/7",
		"r@ns/q/7 p 100000000000002 " + now + " 60000000 " + now + " 0 0 1000000 1 1 0 0 - me b ns/q/7 h=host",
		"ra h 0000000000001" + now + " " + now + " 10000000 " + now + " " + now + " " + now + " 0 1 1 0 0 - me   ",
	}
	if got := rdb.ZRange(ctx, "p1:l:k", 0, -1).Val(); !slices.Equal(got, want) {
		t.Fatalf("the key holds\n%q, want\n%q", got, want)
	}
	if life := rdb.PTTL(ctx, "p1:l:k").Val(); life < time.Minute {
		t.Errorf("the key expires in %v, before its parked job", life)
	}

	rig.Do(store.Drop{Lock: "k", Marker: "b", Job: waiter.Job})
	rig.Do(store.Release{Lock: "k", ID: "a"})
	text("1 " + now)
}
