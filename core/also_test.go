package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestFurtherLocksMakeOneLeaseOnTheirOwnTerms(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		lease := hold(t, c, "k", core.WithAlso("a", core.WithLimit(2), core.WithTTL(time.Hour)))
		expect.Equal(t, "token", lease.Token(), lease.TokenFor("k"))
		expect.Equal(t, "limit of k", inspect(t, c, "k").Holder.Limit, 1)
		if a := inspect(t, c, "a"); a.Holders != 1 || a.Holder.Limit != 2 || a.Holder.TTL < time.Hour {
			t.Errorf("a is %+v, held by %+v", a, a.Holder)
		}
		_, err := c.TryAcquire(t.Context(), "b", core.WithAlso("k", core.WithWait(time.Hour)))
		expect.Equal(t, "busy lock", busyError(t, err).Name, "k")
		expect.Equal(t, "b locked", inspect(t, c, "b").Locked, false)
		expect.OK(t, lease.Release(t.Context()))
		expect.Equal(t, "locks in use", len(collect(t, c.Locks(t.Context(), ""))), 0)
	})
}

func TestCallersThatWaitedForALaterLockStillStartAtTheRate(t *testing.T) {
	inBubble(t, func(t *testing.T, c *core.Client) {
		writer, starts := hold(t, c, "z"), make(chan time.Time)
		for range 3 {
			go func() {
				_ = c.Do(t.Context(), "z", func(context.Context) error { starts <- time.Now(); return nil },
					core.Shared(), core.WithAlso("a", core.Shared(), core.WithRate(1, time.Second)))
			}()
		}
		time.Sleep(time.Minute)
		expect.OK(t, writer.Release(t.Context()))
		first := <-starts
		for i := range 2 {
			if gap := (<-starts).Sub(first); gap < time.Duration(i+1)*time.Second {
				t.Errorf("start %d came %v after the first", i+2, gap)
			}
		}
	})
}

func TestAParkedJobHoldsNoneOfItsLocksAndSpendsNoRate(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var events recorder
		c, hourly := open(core.WithObserver(&events)), core.WithRate(1, time.Hour)
		s := newSystem(t, c, nil)
		hold(t, c, "z")
		expect.Equal(t, "parked on", s.putBack("1", nil, core.WithAlso("a", hourly), core.WithAlso("z"), core.WithAlso("zz")).Lock, "z")
		expect.Equal(t, "reason", events.await(t, core.EventParked).Reason, core.ReasonOtherLock)
		for _, name := range []string{"a", "k", "zz"} {
			if line := collect(t, c.Line(t.Context(), name)); len(line) != 1 || line[0].State != core.StateStandingBy || line[0].WaitsFor != "z" {
				t.Errorf("the line of %s is %+v", name, line)
			}
			_, err := c.TryAcquire(t.Context(), name, hourly)
			expect.OK(t, err)
		}
	})
}

// Each lock is taken whenever the other is free, and each has a younger waiter.
func TestAJobWithTwoLocksDoesNotStarve(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, also := open(), core.WithAlso("z")
		s, z := newSystem(t, c, nil), hold(t, c, "z")
		s.putBack("1", nil, also)
		k, nextZ := hold(t, c, "k"), enqueue(t, c, "z")
		expect.OK(t, z.Release(t.Context()))
		expect.Equal(t, "woken for", testserver.Receive(t, s.woken).Lock, "z")
		expect.Equal(t, "parked on", s.putBack("1", nil, also).Lock, "k")

		z, nextK := nextZ.granted(t), enqueue(t, c, "k")
		expect.OK(t, k.Release(t.Context()))
		expect.Equal(t, "woken for", testserver.Receive(t, s.woken).Lock, "k")
		expect.Equal(t, "parked on", s.putBack("1", nil, also).Lock, "z")
		if info := inspect(t, c, "k"); info.Locked || info.Waiting != 1 {
			t.Fatalf("k is %+v, want it kept for the job", info)
		}

		expect.OK(t, z.Release(t.Context()))
		testserver.Receive(t, s.woken)
		ran, err := s.deliver("1", core.PolicyWait, also)
		expect.Equal(t, "ran", ran && err == nil, true)
		nextK.granted(t)
	})
}

func TestAJobThatIsGoneOrGivesUpLeavesEveryLine(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, also := open(), []core.Option{core.WithAlso("a"), core.WithAlso("z")}
		s, k := newSystem(t, c, func(jobdriver.ParkedJob) jobdriver.WakeResult { return jobdriver.WakeGone }), hold(t, c, "k")
		s.putBack("deleted", nil, also...)
		s.putBack("impatient", nil, also...)
		_, err := s.deliver("impatient", core.PolicyWait, append(also, core.WithWait(time.Nanosecond))...)
		expect.Is(t, err, core.ErrBusy)
		expect.OK(t, k.Release(t.Context()))
		testserver.Eventually(t, "every line to be empty", func() bool { return len(collect(t, c.Locks(t.Context(), ""))) == 0 })
	})
}

func TestACallThatFailsSpendsNoRate(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, hourly := open(), core.WithRate(1, time.Hour)
		hold(t, c, "z")
		_, err := c.TryAcquire(t.Context(), "a", hourly, core.WithAlso("z"))
		expect.Equal(t, "busy lock", busyError(t, err).Name, "z")
		_, err = c.TryAcquire(t.Context(), "a", hourly)
		expect.OK(t, err)
	})
}

func TestACallerWithTwoRatesKeepsToBoth(t *testing.T) {
	inBubble(t, func(t *testing.T, c *core.Client) {
		slow, fast := []core.Option{core.Shared(), core.WithRate(1, 10*time.Second)}, []core.Option{core.Shared(), core.WithRate(1, time.Second)}
		expect.OK(t, c.Pause(t.Context(), "z", 15*time.Second))
		starts := make(chan time.Time)
		for _, tenant := range []string{"a", "a", "b", "b"} {
			go func() {
				_ = c.Do(t.Context(), tenant, func(context.Context) error { starts <- time.Now(); return nil }, append(slow, core.WithAlso("z", fast...))...)
			}()
		}
		last := <-starts
		for range 3 {
			next := <-starts
			if next.Sub(last) < 990*time.Millisecond {
				t.Errorf("two starts were %v apart", next.Sub(last))
			}
			last = next
		}
	})
}

func TestAJobDoesNotCloseASemaphoreForAllOfALongHold(t *testing.T) {
	inBubble(t, func(t *testing.T, c *core.Client) {
		opts := []core.Option{core.WithLimit(2), core.WithAlso("z")}
		s, z := newSystem(t, c, nil, core.WithGrace(2*time.Second)), hold(t, c, "z")
		s.putBack("1", nil, opts...)
		k := hold(t, c, "k")
		expect.OK(t, z.Release(t.Context()))
		<-s.woken
		s.putBack("1", nil, opts...)
		hold(t, c, "z")
		expect.OK(t, k.Release(t.Context()))
		for _, want := range []core.State{core.StateParked, core.StateStandingBy} {
			<-s.woken
			time.Sleep(100 * time.Millisecond)
			s.putBack("1", nil, opts...)
			expect.Equal(t, "state", collect(t, c.Line(t.Context(), "k"))[0].State, want)
		}
	})
}
