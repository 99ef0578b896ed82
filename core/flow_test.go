package core_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func busyError(t *testing.T, err error) *core.BusyError {
	t.Helper()
	busy, found := errors.AsType[*core.BusyError](err)
	if !found {
		t.Fatalf("got %v, want a BusyError", err)
	}
	return busy
}

// inBubble runs test on a clock that moves only when every goroutine waits.
func inBubble(t *testing.T, test func(t *testing.T, c *core.Client)) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory()
		defer c.Close()
		test(t, c)
	})
}

func TestABacklogIsServedAtItsRate(t *testing.T) {
	for _, kind := range []core.Option{core.Shared(), core.WithLimit(1)} {
		inBubble(t, func(t *testing.T, c *core.Client) {
			start, starts := time.Now(), make(chan time.Duration, 50)
			var callers sync.WaitGroup
			for range cap(starts) {
				callers.Go(func() {
					_ = c.Do(t.Context(), "k", func(context.Context) error { starts <- time.Since(start); return nil }, kind, core.WithRate(200, time.Second), core.WithBurst(3))
				})
			}
			callers.Wait()
			expect.Equal(t, "runs", len(starts), cap(starts))
			for i := range cap(starts) {
				if got, due := <-starts, time.Duration(max(i-2, 0))*5*time.Millisecond; got < due || got > due+2*time.Millisecond {
					t.Fatalf("run %d began at %v, and was due at %v", i, got, due)
				}
			}
		})
	}
}

func TestARefusalSaysWhenToComeBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var events recorder
		c, hourly := open(core.WithObserver(&events)), core.WithRate(1, time.Hour)
		expect.OK(t, hold(t, open(), "k", hourly).Release(t.Context()))
		for _, wait := range []time.Duration{0, time.Millisecond} {
			_, err := c.Acquire(t.Context(), "k", hourly, core.WithWait(wait))
			if busy := busyError(t, err); busy.RetryAfter < 50*time.Minute || busy.RetryAfter > time.Hour || busy.Paused || !strings.Contains(err.Error(), "its rate") {
				t.Errorf("after a wait of %v: %v", wait, err)
			}
		}
		expect.Equal(t, "reason", events.await(t, core.EventGaveUp).Reason, core.ReasonRate)
	})
}

func TestAPauseHoldsTheLineUntilItEndsOrIsLifted(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var events recorder
		c, operator := open(core.WithObserver(&events)), open()
		expect.OK(t, operator.Pause(t.Context(), "k", time.Hour))
		if all := collect(t, c.Locks(t.Context(), "")); len(all) != 1 || all[0].Paused < 50*time.Minute {
			t.Errorf("the listing is %+v", all)
		}
		_, err := c.TryAcquire(t.Context(), "k")
		expect.Equal(t, "paused", busyError(t, err).Paused, true)
		first, second := enqueue(t, c, "k"), enqueue(t, c, "k")
		expect.Equal(t, "reason", events.await(t, core.EventQueued).Reason, core.ReasonPause)
		expect.OK(t, operator.Pause(t.Context(), "k", 0))
		lease := first.granted(t)
		expect.OK(t, operator.Pause(t.Context(), "k", 50*time.Millisecond))
		expect.OK(t, lease.Release(t.Context()))
		second.granted(t)
	})
}

func TestALockIsInFormat2OnlyWhileItHasFlowState(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	c := connect(t, rdb)
	version := func() string { return rdb.ZRange(t.Context(), "qlock:l:k", 0, 0).Val()[0][:2] }
	lease := hold(t, c, "k")
	expect.OK(t, c.Pause(t.Context(), "k", time.Hour))
	expect.Equal(t, "while paused", version(), "#2")
	expect.OK(t, c.Pause(t.Context(), "k", 0))
	expect.Equal(t, "afterwards", version(), "#1")
	expect.OK(t, lease.Release(t.Context()))
	expect.Equal(t, "when idle", rdb.Get(t.Context(), "qlock:l:k").Val()[:2], "1 ")
}

func TestNonsenseInFlowControlIsRefused(t *testing.T) {
	c := core.NewInMemory()
	defer c.Close()
	for want, opts := range map[string][]core.Option{
		"WithRate(0":           {core.WithRate(0, time.Second)},
		"WithRate(1, 0s":       {core.WithRate(1, 0)},
		"a million":            {core.WithRate(2_000_000, time.Second)},
		"needs WithRate":       {core.WithBurst(2)},
		"WithBurst(0":          {core.WithRate(1, time.Second), core.WithBurst(0)},
		"WithBurst(1000000":    {core.WithRate(1, time.Hour), core.WithBurst(1_000_000)},
		"name is empty":        {core.WithAlso("")},
		"WithLimit(0":          {core.WithAlso("b", core.WithLimit(0))},
		"cannot have a WithAl": {core.WithAlso("b", core.WithAlso("c"))},
	} {
		if _, err := c.Acquire(t.Context(), "k", opts...); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	expect.Is(t, c.Pause(t.Context(), "k", -1), core.ErrInvalid)
	_, err := c.Campaign(t.Context(), "k", core.WithAlso("b"))
	expect.Is(t, err, core.ErrInvalid)
	_, err = newSystem(t, c, nil).deliver("1", core.PolicySkip, core.WithAlso("b"))
	expect.Is(t, err, core.ErrInvalid)
}

func TestAJobIsParkedUntilItsTime(t *testing.T) {
	inBubble(t, func(t *testing.T, c *core.Client) {
		s, start, rate := newSystem(t, c, nil), time.Now(), core.WithRate(1, 7*time.Second)
		expect.OK(t, hold(t, c, "k", rate).Release(t.Context()))
		s.putBack("1", nil, rate)
		s.putBack("2", nil, rate)
		expect.Equal(t, "next grant", inspect(t, c, "k").NextGrant, 7*time.Second)
		for i, id := range []string{"1", "2"} {
			expect.Equal(t, "woken", (<-s.woken).ID, id)
			expect.Equal(t, "its time", time.Since(start), time.Duration(i+1)*7*time.Second)
			_, err := s.deliver(id, core.PolicyWait, rate)
			expect.OK(t, err)
		}
	})
}

func TestAHandlerCanPauseItsLockAndKeepItsPlace(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		s := newSystem(t, c, nil)
		pause := func(name string) error {
			return s.Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{Queue: "q/ ", ID: "1"}}, func(context.Context) error {
				if name == "" {
					s.putBack("2", nil)
				}
				return errors.Join(errors.New("429"), core.PauseFor(name, time.Hour))
			})
		}
		if err := pause("another"); !strings.Contains(err.Error(), `"another" was not paused`) {
			t.Errorf("pausing a lock that is not the job's gave %v", err)
		}
		if back, _ := errors.AsType[*core.PutBack](pause("")); back == nil || back.Cause != nil || back.Delay < time.Hour {
			t.Fatalf("the job was put back as %+v", back)
		}
		if info := inspect(t, c, "k"); info.Locked || info.Parked != 2 || info.Paused < 50*time.Minute {
			t.Errorf("the lock is %+v", info)
		}
		expect.OK(t, c.Pause(t.Context(), "k", 0))
		s.runs("1")
		s.runs("2")
	})
}

func TestAPinnedJobWaitsOutItsOwnPause(t *testing.T) {
	inBubble(t, func(t *testing.T, c *core.Client) {
		start, runs := time.Now(), 0
		expect.OK(t, newSystem(t, c, nil).Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{ID: "1"}, Pinned: true}, func(context.Context) error {
			if runs++; runs == 1 {
				return core.PauseFor("k", time.Minute)
			}
			return nil
		}))
		expect.Equal(t, "runs", runs, 2)
		expect.Equal(t, "time", time.Since(start).Round(time.Second), time.Minute)
	})
}

func TestLeadRunsAgainAfterALoss(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, tokens, done := open(), make(chan int64), make(chan error)
		finished, terms := errors.New("finished"), 0
		go func() {
			done <- c.Lead(t.Context(), "k", func(ctx context.Context) error {
				lease, _ := core.FromContext(ctx)
				if tokens <- lease.Token(); terms > 0 {
					return finished
				}
				terms++
				<-ctx.Done()
				return ctx.Err()
			}, core.WithGuard(0))
		}()
		first := testserver.Receive(t, tokens)
		_, err := open().ForceUnlock(t.Context(), "k")
		expect.OK(t, err)
		expect.Equal(t, "a later token", testserver.Receive(t, tokens) > first, true)
		expect.Is(t, testserver.Receive(t, done), finished)
		expect.Equal(t, "locked", inspect(t, c, "k").Locked, false)

		ctx, stop := context.WithCancel(t.Context())
		expect.Is(t, c.Lead(ctx, "k", func(ctx context.Context) error { stop(); <-ctx.Done(); return nil }, core.WithGuard(0)), context.Canceled)
		expect.Is(t, c.Lead(t.Context(), "k", func(ctx context.Context) error { _ = c.Close(); return ctx.Err() }, core.WithGuard(0)), core.ErrClosed)
	})
}

func TestAJobThatHasPausedIsNotSkippedAfterwards(t *testing.T) {
	inBubble(t, func(t *testing.T, c *core.Client) {
		s := newSystem(t, c, nil)
		hold(t, c, "k", core.Shared())
		err := s.Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{Queue: "q/ ", ID: "1"}, Policy: core.PolicySkip}, func(context.Context) error { return core.PauseFor("", time.Hour) }, core.Shared())
		expect.Equal(t, "put back", errors.As(err, new(*core.PutBack)), true)
		_, err = s.deliver("1", core.PolicySkip, core.Shared())
		expect.Equal(t, "put back again", errors.As(err, new(*core.PutBack)), true)
	})
}
