package core_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestWaitersAreServedInOrderWithGrowingTokens(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		lease := hold(t, open(), "k")
		var line []ticket
		for range 5 {
			line = append(line, enqueue(t, open(), "k"))
		}
		for _, next := range line {
			expect.OK(t, lease.Release(t.Context()))
			ends(t, lease, context.Canceled)
			previous := lease.Token()
			if lease = next.granted(t); lease.Token() <= previous {
				t.Fatalf("token %d follows %d", lease.Token(), previous)
			}
		}
	})
}

func TestReleaseWorksWithACancelledContext(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		ctx, cancel := context.WithCancel(t.Context())
		lease := begin(ctx, open(), "k").granted(t)
		next := enqueue(t, open(), "k")
		cancel()
		expect.OK(t, lease.Context().Err())
		if err := lease.Release(ctx); !errors.Is(err, core.ErrUnavailable) { // a slow machine may not confirm it
			expect.OK(t, err)
		}
		next.granted(t)
		expect.OK(t, lease.Release(ctx))
	})
}

func TestDoHoldsUntilItsFunctionReturnsOrPanics(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, failure := open(), errors.New("failure")
		ctx, cancel := context.WithCancel(t.Context())
		expect.Is(t, c.Do(ctx, "k", func(ctx context.Context) error {
			cancel()
			<-ctx.Done()
			lease, _ := core.FromContext(ctx)
			expect.OK(t, lease.Context().Err())
			expect.Equal(t, "locked after the caller cancelled", inspect(t, c, "k").Locked, true)
			return failure
		}), failure)

		func() {
			defer func() { expect.Equal(t, "panic", recover(), any("boom")) }()
			_ = c.Do(t.Context(), "k", func(context.Context) error { panic("boom") })
		}()
		expect.Equal(t, "locked after a panic", inspect(t, c, "k").Locked, false)
	})
}

func TestAHungHolderIsCancelledAtItsTTLBeforeTheNextStarts(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		expect.Is(t, c.Do(t.Context(), "k", func(ctx context.Context) error {
			next := hold(t, open(), "k")
			expect.Is(t, context.Cause(ctx), core.ErrExpired)
			expect.Equal(t, "holder", inspect(t, c, "k").Holder.Token, next.Token())
			return nil
		}, core.WithTTL(500*time.Millisecond)), core.ErrExpired)
		expect.Equal(t, "the successor is still there", inspect(t, c, "k").Locked, true)
	})
}

func TestTheTTLCountsFromTheGrantAndExtendAddsToIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory()
		defer func() { expect.OK(t, c.Close()) }()
		hold(t, c, "k", core.WithTTL(30*time.Second))
		lease := hold(t, c, "k", core.WithTTL(time.Minute))
		granted := time.Now()
		expect.OK(t, lease.Extend(t.Context(), 20*time.Second))
		expect.OK(t, lease.Extend(t.Context(), 10*time.Second))

		<-lease.Context().Done()
		if early := 90*time.Second - time.Since(granted); early <= 0 || early > 10*time.Millisecond {
			t.Fatalf("the lease ended %v before its TTL, want just before", early)
		}
		expect.Is(t, lease.Extend(t.Context(), time.Second), core.ErrExpired)
		expect.Is(t, lease.Release(t.Context()), core.ErrExpired)
		expect.Is(t, hold(t, c, "untimed").Extend(t.Context(), time.Second), core.ErrInvalid)
	})
}

func TestABusyErrorSaysWhoHoldsForHowLongAndHowManyWait(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		holder := open(core.WithLabel("billing\x1b"))
		hold(t, holder, "k", core.WithTTL(time.Hour))
		enqueue(t, open(), "k")
		for _, wait := range []time.Duration{0, 20 * time.Millisecond} {
			var busy *core.BusyError
			// After a wait the holder is left out if Redis is slow to say.
			testserver.Eventually(t, "a busy error names the holder", func() bool {
				_, err := open().Acquire(t.Context(), "k", core.WithWait(wait))
				expect.Is(t, err, core.ErrBusy)
				return errors.As(err, &busy) && busy.Holder != nil
			})
			expect.Equal(t, "holder", busy.Holder.Client, holder.Identity())
			expect.Equal(t, "ahead", busy.Ahead, 1)
			expect.Equal(t, "time left", busy.Holder.TimeLeft.Round(10*time.Minute), time.Hour)
			expect.Equal(t, "message", strings.Contains(busy.Error(), `"billing\x1b" for up to `), true)
			expect.Equal(t, "full", errors.Is(busy, core.ErrQueueFull), false)
		}
	})
}

func TestAnEndedWaitShowsBusyAndWhichContextCause(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var events recorder
		c := open(core.WithObserver(&events))
		hold(t, c, "k")
		why := errors.New("why")
		ctx, cancel := context.WithCancelCause(t.Context())
		waiter := begin(ctx, c, "k")
		events.await(t, core.EventQueued)
		cancel(why)
		waiter.failed(t, core.ErrBusy, context.Canceled, why)

		begin(timeout(t, time.Second), c, "k").failed(t, core.ErrBusy, context.DeadlineExceeded)
		awaitWaiters(t, c, "k", 0)

		_, err := c.Acquire(ctx, "free")
		expect.Is(t, err, context.Canceled)
		expect.Equal(t, "busy without having been in line", errors.Is(err, core.ErrBusy), false)
	})
}

func TestCloseEndsWaitsAndLeasesButFreesNoLock(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	c, other := connect(t, rdb), connect(t, rdb)
	lease := hold(t, c, "k")
	waiter := enqueue(t, c, "k")
	next := enqueue(t, other, "k")

	expect.OK(t, c.Close())
	waiter.failed(t, core.ErrClosed)
	ends(t, lease, core.ErrClosed)
	awaitWaiters(t, other, "k", 1)
	expect.Equal(t, "holder", inspect(t, other, "k").Holder.Token, lease.Token())
	begin(t.Context(), c, "new").failed(t, core.ErrClosed)

	expect.Is(t, lease.Release(t.Context()), core.ErrClosed)
	next.granted(t)
	expect.OK(t, rdb.Ping(t.Context()).Err())
}

func TestAnyBytesMakeAName(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		for _, name := range []string{" ", "{}", "a\nb\x00\xff", "%s*", strings.Repeat("é", core.MaxNameLen/2)} {
			lease := hold(t, c, name)
			next := enqueue(t, c, name)
			expect.Equal(t, "listed name", collect(t, c.Locks(t.Context(), name))[0].Name, name)
			expect.OK(t, lease.Release(t.Context()))
			expect.OK(t, next.granted(t).Release(t.Context()))
		}
	})
}

func TestBadInputIsInvalidAndNamesItsCause(t *testing.T) {
	t.Parallel()
	check := func(cause string, err error) {
		t.Helper()
		if !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want ErrInvalid naming %q", err, cause)
		}
	}
	rdb := testserver.StartRedis(t).Client(t)
	c := connect(t, rdb)
	for cause, opt := range map[string]core.Option{
		"WithTTL(0s)": core.WithTTL(0), "WithWait(-1ns)": core.WithWait(-1), "WithLimit(0)": core.WithLimit(0),
		"WithWeight(0)": core.WithWeight(0), "above the limit": core.WithWeight(2), "WithPriority(101)": core.WithPriority(101),
		"WithMaxWaiters(-1)": core.WithMaxWaiters(-1), "needs WithTTL": core.WithReentry(core.ReentryExtend),
		"WithReentry(9)": core.WithReentry(9), "WithGuard": core.WithGuard(-1), "nil": nil,
		"16385 bytes": core.WithMetadata(map[string]string{"k": strings.Repeat("v", 16<<10)}),
	} {
		_, err := c.Resolve("", opt)
		check(cause, err)
		check(cause, (<-begin(t.Context(), c, "k", opt)).err)
	}
	check("FailOpen", (<-begin(t.Context(), c, "k", core.FailOpen())).err)
	check("empty", (<-begin(t.Context(), c, "")).err)
	check("1025 bytes", (<-begin(t.Context(), c, strings.Repeat("n", 1025))).err)
	check("nil", c.Do(t.Context(), "k", nil))
	_, err := c.AcquireAll(t.Context(), []string{"a", ""})
	check("empty", err)
	expect.Equal(t, "script calls", scriptCalls(t, rdb), 0)

	for cause, opt := range map[string]core.ClientOption{
		"WithPrefix": core.WithPrefix(""), "WithLivenessTimeout": core.WithLivenessTimeout(0), "WithSampling": core.WithSampling(2),
		"WithObserver": core.WithObserver(nil), "WithBreaker": core.WithBreaker(core.Breaker{Failures: -1}), "WithReplicas": core.WithReplicas(-1),
	} {
		_, err := core.New(rdb, opt)
		check(cause, err)
	}
	ring := redis.NewRing(&redis.RingOptions{})
	defer func() { expect.OK(t, ring.Close()) }()
	for cause, rdb := range map[string]redis.UniversalClient{"is nil": nil, "client is nil": (*redis.Client)(nil), "Ring": ring} {
		_, err := core.New(rdb)
		check(cause, err)
	}
}

func TestPrefixesKeepLocksApart(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	hold(t, connect(t, rdb, core.WithPrefix("a")), "k")
	hold(t, connect(t, rdb, core.WithPrefix("b")), "k", core.WithWait(0))
	expect.Equal(t, "keys under a: the lock and the server's record", len(rdb.Keys(t.Context(), "a:*").Val()), 2)
	expect.Equal(t, "keys", rdb.DBSize(t.Context()).Val(), 4)
}

func TestALeaseKnowsItsNameAndTimes(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, before := open(), time.Now()
		lease, err := c.AcquireAll(t.Context(), []string{"b", "a"}, core.WithTTL(time.Hour))
		expect.OK(t, err)
		deadline, timed := lease.Deadline()
		expect.Equal(t, "the name", lease.Name(), "a")
		if granted := lease.GrantedAt(); granted.Before(before) || granted.After(time.Now()) || !timed || deadline.Sub(granted).Round(5*time.Minute) != time.Hour {
			t.Errorf("granted at %v, with the deadline %v, %v", granted, deadline, timed)
		}
		expect.OK(t, lease.Extend(t.Context(), time.Hour))
		later, _ := lease.Deadline()
		expect.Equal(t, "the extension", later.Sub(deadline).Round(5*time.Minute), time.Hour)
		_, timed = hold(t, c, "untimed").Deadline()
		expect.Equal(t, "a lease without a TTL is timed", timed, false)
	})
}
