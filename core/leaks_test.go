package core_test

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// handful is the most connections that a client may use: five for its calls, renewals,
// subscription and layout probe, and as many again. go-redis dials whenever it has no
// idle connection, and keeps the new one even if another came free first.
const handful = 10

func hasOnlyTheServersRecord(t *testing.T, rdb *redis.Client) bool {
	return slices.Equal(rdb.Keys(t.Context(), "*").Val(), []string{"qlock:e:server"})
}

func TestRacingCancellationsLeaveNoHolderAndNoTraffic(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	c := connect(t, rdb, short)
	var wg sync.WaitGroup
	for g := range 8 {
		wg.Go(func() {
			for i := range 400 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i%20)*50*time.Microsecond)
				if lease, err := c.Acquire(ctx, "k"+strconv.Itoa(g%3)); err == nil {
					_ = lease.Release(ctx)
				}
				cancel()
			}
		})
	}
	wg.Wait()
	testserver.Eventually(t, "no lock is in use", func() bool { return len(collect(t, c.Locks(t.Context(), ""))) == 0 })
	testserver.Eventually(t, "every key is gone", func() bool { return hasOnlyTheServersRecord(t, rdb) })

	calls := scriptCalls(t, rdb)
	expect.OK(t, rdb.Set(t.Context(), "hourglass", 1, shortLiveness).Err())
	testserver.Eventually(t, "a liveness timeout passes", func() bool { return rdb.Exists(t.Context(), "hourglass").Val() == 0 })
	expect.Equal(t, "script calls while idle", scriptCalls(t, rdb), calls)
}

// Not parallel, since it counts the process's goroutines.
func TestManyNamesLeaveNoKeysGoroutinesOrConnections(t *testing.T) {
	server := testserver.StartRedis(t)
	rdb := server.Client(t)
	c := connect(t, server.Client(t))
	expect.OK(t, c.Do(t.Context(), "first", nothing))
	goroutines := runtime.NumGoroutine()
	var wg sync.WaitGroup
	for g := range 20 {
		wg.Go(func() {
			for i := range 500 {
				if err := c.Do(t.Context(), strconv.Itoa(500*g+i), nothing); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	testserver.Eventually(t, "every key is gone", func() bool { return hasOnlyTheServersRecord(t, rdb) })
	testserver.Eventually(t, "goroutines return to their level", func() bool { return runtime.NumGoroutine() <= goroutines })
	if n := stat(t, rdb, "clients", "connected_clients:") - 1; n > handful {
		t.Errorf("%d connections", n)
	}
}

func TestAThousandWaitersSendOnlyRenewalsOverAHandfulOfConnections(t *testing.T) {
	t.Parallel()
	const waiters, period = 1000, 10 * time.Second
	server := testserver.StartRedis(t)
	rdb := server.Client(t)
	other := connect(t, rdb)
	lease := hold(t, other, "k")
	own := server.Client(t)
	c := connect(t, own, core.WithLivenessTimeout(period))
	done := make(chan error, waiters)
	for range waiters {
		go func() { done <- c.Do(t.Context(), "k", nothing) }()
	}
	awaitWaiters(t, other, "k", waiters)

	writes := stat(t, rdb, "commandstats", "cmdstat_pexpire:calls=")
	start := time.Now()
	outlast(t, other, period)
	// Each waiter is renewed three times a period, many to an operation.
	if n := stat(t, rdb, "commandstats", "cmdstat_pexpire:calls=") - writes; n < 2 || n > waiters/4 {
		t.Errorf("%d operations in %v", n, time.Since(start))
	}
	expect.Equal(t, "waiters", inspect(t, other, "k").Waiting, waiters)
	if n := own.PoolStats().TotalConns + 1; n > handful {
		t.Errorf("%d connections", n)
	}

	expect.OK(t, lease.Release(t.Context()))
	for range waiters {
		expect.OK(t, testserver.Receive(t, done))
	}
}
