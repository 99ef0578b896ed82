package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestWaitersPastTheClientsLimitAreRefusedAtOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open(core.WithWaiterLimit(2))
		a := hold(t, c, "a")
		hold(t, c, "b")
		first := enqueue(t, c, "a")
		enqueue(t, c, "a")
		for _, name := range []string{"a", "b"} {
			err := c.Do(t.Context(), name, nothing)
			expect.Is(t, err, core.ErrQueueFull)
			expect.Equal(t, "names the limit", strings.Contains(err.Error(), "limit of 2 waiters"), true)
		}
		expect.OK(t, c.Do(t.Context(), "free", nothing))
		awaitWaiters(t, c, "b", 0)

		expect.OK(t, a.Release(t.Context()))
		first.granted(t)
		enqueue(t, c, "b")
	})
}

// It runs alone, since it takes most of the machine.
func TestAFloodOfWaitersCostsNoLease(t *testing.T) {
	const waiters = 12_000
	rdb := testserver.StartRedis(t).Client(t)
	answered := make(chan struct{}, waiters)
	queued := core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventQueued || e.Kind == core.EventGaveUp && !e.Queued {
			answered <- struct{}{}
		}
	}))
	c, other := connect(t, rdb, short, queued), connect(t, rdb)
	hold(t, other, "hot")
	leases := make([]*core.Lease, 200)
	for i := range leases {
		leases[i] = hold(t, c, fmt.Sprint("lease", i))
	}
	var refused atomic.Int64
	var callers sync.WaitGroup
	for i := range waiters {
		// Under the race detector, so many new goroutines would keep every other from running.
		if i >= 100 {
			testserver.Receive(t, answered)
		}
		callers.Go(func() {
			if errors.Is(c.Do(t.Context(), "hot", nothing), core.ErrQueueFull) {
				refused.Add(1)
			}
		})
	}
	outlast(t, other, 2*shortLiveness)
	for _, lease := range leases {
		expect.OK(t, context.Cause(lease.Context()))
	}
	testserver.Eventually(t, "those past the default limit are refused", func() bool { return refused.Load() >= waiters/2 })
	expect.OK(t, c.Close())
	callers.Wait()
}

func TestCloseWithdrawsEveryWaiter(t *testing.T) {
	const waiters = 10_000
	rdb := testserver.StartRedis(t).Client(t)
	c, other := connect(t, rdb), connect(t, rdb)
	hold(t, other, "k")
	var callers sync.WaitGroup
	for range waiters {
		callers.Go(func() { _ = c.Do(t.Context(), "k", nothing) })
	}
	awaitWaiters(t, other, "k", waiters)
	expect.OK(t, c.Close())
	expect.Equal(t, "waiters left", inspect(t, other, "k").Waiting, 0)
	callers.Wait()
}

// Time is simulated, so the counts do not depend on the machine.
func TestALineThatCallersJoinFasterThanItMovesKeepsItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const work, patience, arrivals = 10 * time.Millisecond, 2 * time.Second, 10_000
		var joined, turns atomic.Int64
		c := core.NewInMemory(core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventQueued {
				joined.Add(1)
			}
		})))
		var callers sync.WaitGroup
		for range arrivals {
			time.Sleep(work / 10)
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				err := c.Do(ctx, "k", func(ctx context.Context) error {
					time.Sleep(work)
					return ctx.Err()
				})
				if err == nil {
					turns.Add(1)
				} else if !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if turns.Load() < arrivals/10*9/10 || joined.Load() > arrivals/5 {
			t.Errorf("%d callers finished in time and %d joined the line, where there was time for %d", turns.Load(), joined.Load(), arrivals/10)
		}
		expect.OK(t, c.Close())
		time.Sleep(time.Minute) // lets the lock expire
	})
}

func TestManyHeldLocksWithParkedJobsAreLeftAloneUntilSomethingCanExpire(t *testing.T) {
	t.Parallel()
	const names, grace, span = 100, 100 * time.Millisecond, 3 * time.Second
	rdb := testserver.StartRedis(t).Client(t)
	c, holder := connect(t, rdb), connect(t, rdb)
	s := newSystem(t, c, nil, core.WithGrace(grace))
	park := func(name string) {
		err := s.Do(t.Context(), name, jobdriver.Delivery{Job: jobdriver.Job{ID: name}}, nothing)
		expect.Equal(t, "parked", errors.As(err, new(*core.PutBack)), true)
	}
	for i := range names {
		hold(t, holder, fmt.Sprint(i))
		park(fmt.Sprint(i))
	}
	checks := func() int { return stat(t, rdb, "commandstats", "cmdstat_pexpire:calls=") }
	before := checks()
	// Nobody releases this one, so only checking can find that it has run out.
	hold(t, holder, "timed", core.WithTTL(span))
	park("timed")
	expect.Equal(t, "woken", testserver.Receive(t, s.woken).Lock, "timed")
	if n, unrested := checks()-before, names*int(span/grace); n > unrested/4 {
		t.Errorf("%d operations on %d idle locks in %v", n, names, span)
	}
}

func TestAJobThatOnlyTriesFromItsPlaceIsNotCountedAsAWaiterForEver(t *testing.T) {
	c := core.NewInMemory(core.WithWaiterLimit(1))
	defer c.Close()
	s := newSystem(t, c, nil)
	hold(t, c, "k")
	s.putBack("1", nil)
	_, err := s.deliver("1", core.PolicyWait, core.WithWait(0))
	expect.Is(t, err, core.ErrBusy)
	s.putBack("2", nil)
}
