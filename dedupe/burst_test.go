package dedupe_test

import (
	"context"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// burst asks for n keys at once, and returns how many were loaded.
func burst(t *testing.T, cache *dedupe.Cache[int], n int) int {
	t.Helper()
	var (
		loads, wrong atomic.Int64
		callers      sync.WaitGroup
	)
	begin := make(chan struct{})
	for i := range n {
		callers.Go(func() {
			<-begin
			got, err := cache.Get(t.Context(), strconv.Itoa(i), func(context.Context) (int, error) {
				loads.Add(1)
				return i, nil
			})
			if (got != i || err != nil) && wrong.Add(1) == 1 {
				t.Errorf("Get(%d) = %d, %v", i, got, err)
			}
		})
	}
	close(begin)
	callers.Wait()
	return int(loads.Load())
}

func wantNoStampede(t *testing.T, p *process[int], n int) {
	t.Helper()
	if loads := burst(t, p.Cache, n); loads != n {
		t.Errorf("%d loads for %d missing keys", loads, n)
	}
	if stored := len(p.rdb.Keys(t.Context(), "qlock:d:test:*").Val()); stored != n {
		t.Errorf("%d of %d values were stored", stored, n)
	}
	if loads := burst(t, p.Cache, n); loads != 0 {
		t.Errorf("%d loads for %d cached keys", loads, n)
	}
	if lines := p.logged("dedupe"); len(lines) > 0 {
		t.Errorf("logged %d lines, first %q %v", len(lines), lines[0].Message, lines[0].ContextMap())
	}
}

// The race detector makes 100,000 too slow and too large for every run. To try
// it: QLOCK_BURST=100000 go test -run TestABurst ./dedupe
func TestABurstIsServedFromRedis(t *testing.T) {
	n, err := strconv.Atoi(os.Getenv("QLOCK_BURST"))
	if err != nil {
		n = 5000
	}
	wantNoStampede(t, newProcess[int](t, testserver.StartRedis(t).Client(t), dedupe.WithRedisTimeout(time.Second), dedupe.WithTTL(time.Hour)), n)
}

func TestTimeInTheQueueIsNoTimeout(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	p := newProcess[int](t, server.Client(t))
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 2})
	defer func() { expect.OK(t, rdb.Close()) }()
	slowLink := time.Tick(10 * time.Millisecond)
	rdb.AddHook(after(func(redis.Cmder) { <-slowLink }))
	const n = 300 // which take three timeouts
	burst(t, p.Cache, n)
	if loads := burst(t, dedupe.New[int](p.locks, rdb, "test"), n); loads != 0 {
		t.Errorf("%d loads for %d cached keys", loads, n)
	}
}

func TestAHungRedisFailsItsWholeQueueAtOnce(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1, ReadTimeout: -1})
	defer func() { expect.OK(t, rdb.Close()) }()
	p := newProcess[int](t, rdb, dedupe.WithRedisTimeout(time.Second))
	server.Freeze()
	defer server.Thaw()

	const n = 1000 // one timeout after another would take 1,000 s
	loads := make(chan int, 1)
	go func() { loads <- burst(t, p.Cache, n) }()
	if got := testserver.Receive(t, loads); got != n {
		t.Errorf("%d loads for %d keys", got, n)
	}
}

func TestOneHungCallDoesNotMarkAnAnsweringServerDown(t *testing.T) {
	t.Parallel()
	server, hung := testserver.StartRedis(t), make(chan struct{})
	defer close(hung)
	rdb := server.Client(t)
	rdb.AddHook(after(func(cmd redis.Cmder) {
		if cmd.Name() == "get" && cmd.Args()[1] == entryKey {
			<-hung
		}
	}))
	p := newProcess[string](t, rdb, dedupe.WithRedisTimeout(time.Second))
	expect.OK(t, p.Set(t.Context(), "other", "cached"))

	stuck := p.start(t.Context(), gives("loaded"))
	testserver.Eventually(t, "the hung call ends", func() bool {
		ended := len(stuck) > 0
		if got, err := p.Get(t.Context(), "other", gives("loaded")); got != "cached" || err != nil {
			t.Fatalf("Get = %q, %v", got, err)
		}
		return ended
	})
	wantValue(t, <-stuck, "loaded")
}
