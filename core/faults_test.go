package core_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAGrantWhoseReplyCameTooLateIsWithdrawn(t *testing.T) {
	f, c := newFaulty(t)
	f.HoldReplies()
	ctx, cancel := context.WithCancel(t.Context())
	attempt := begin(ctx, c, "k")
	testserver.Eventually(t, "Redis grants it", func() bool { return inspect(t, f.direct, "k").Locked })
	cancel()
	attempt.failed(t, context.Canceled)
	hold(t, f.direct, "k")
}

func TestAnAcquireThatArrivesAfterItsWithdrawalHoldsNothing(t *testing.T) {
	f, c := newFaulty(t)
	f.HoldRequests()
	begin(timeout(t, 100*time.Millisecond), c, "k").failed(t, context.DeadlineExceeded)
	f.Resume()
	testserver.Eventually(t, "the withdrawal is remembered", func() bool {
		return f.rdb.Type(t.Context(), "qlock:l:k").Val() == "zset"
	})
	hold(t, f.direct, "k", core.WithWait(0))
}

func TestResentOperationsTakeEffectOnce(t *testing.T) {
	f, c := newFaulty(t)
	resent := func(verb string, op func()) {
		t.Helper()
		f.CutAfter(verb)
		op()
		expect.Equal(t, "the cut of "+verb+" is still to come", f.CutPending(), false)
	}
	var lease *core.Lease
	resent("acquire", func() { lease = hold(t, c, "k", core.WithWait(0), core.WithTTL(time.Hour)) })
	expect.Equal(t, "waiters", inspect(t, c, "k").Waiting, 0)

	resent("amend", func() { expect.OK(t, lease.Extend(t.Context(), time.Hour)) })
	expect.Equal(t, "TTL", inspect(t, c, "k").Holder.TTL, 2*time.Hour)

	next := enqueue(t, f.direct, "k")
	resent("evict", func() {
		n, err := c.ForceUnlock(t.Context(), "k")
		expect.OK(t, err)
		expect.Equal(t, "evicted", n, 1)
	})
	expect.Equal(t, "holder", inspect(t, c, "k").Holder.Token, next.granted(t).Token())

	lease = hold(t, c, "other")
	resent("release", func() { expect.OK(t, lease.Release(t.Context())) })
}

func TestACutOffHolderStopsBeforeItsSuccessorAndItsReleaseHarmsNobody(t *testing.T) {
	f, a := newFaulty(t, short)
	stale := hold(t, a, "k")
	b := enqueue(t, f.direct, "k")
	enqueue(t, f.direct, "k")
	f.Blackhole()

	successor := b.granted(t)
	expect.Is(t, context.Cause(stale.Context()), core.ErrLost)
	expect.Equal(t, "the token grew", successor.Token() > stale.Token(), true)

	f.Resume()
	expect.Is(t, stale.Release(t.Context()), core.ErrLost)
	expect.Is(t, stale.Release(t.Context()), core.ErrLost)
	info := inspect(t, f.direct, "k")
	expect.Equal(t, "holder", info.Holder.Token, successor.Token())
	expect.Equal(t, "waiters", info.Waiting, 1)
}

func TestTheTTLEndsALeaseWithoutRedis(t *testing.T) {
	f, c := newFaulty(t)
	lease := hold(t, c, "k", core.WithTTL(time.Second))
	f.Blackhole()
	hold(t, f.direct, "k")
	expect.Is(t, context.Cause(lease.Context()), core.ErrExpired)
}

// A third of the timeout apart, the renewal after two lost ones would be too late.
func TestARenewalThatTimesOutIsTriedAgain(t *testing.T) {
	const liveness = 6 * time.Second
	f, c := newFaulty(t, core.WithLivenessTimeout(liveness))
	lease := hold(t, c, "k")
	f.Swallow("renew", 2)
	outlast(t, f.direct, liveness)
	expect.Equal(t, "renewals still to be dropped", f.SwallowPending(), 0)
	expect.OK(t, lease.Release(t.Context()))
	f.Cut() // frees the calls that wait for their replies
}

func TestAReleaseBeforeTheContenderListensIsNotMissed(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	holder := connect(t, rdb)
	for i := range 150 {
		lease := hold(t, holder, "k")
		fresh := connect(t, rdb) // it subscribes only now
		contender := begin(t.Context(), fresh, "k")
		for range i % 4 { // varies where in the gap the release falls
			inspect(t, holder, "k")
		}
		expect.OK(t, lease.Release(t.Context()))
		expect.OK(t, contender.granted(t).Release(t.Context()))
		expect.OK(t, fresh.Close())
	}
}

func TestAGrantDuringAReconnectIsNotMissed(t *testing.T) {
	f, c := newFaulty(t)
	lease := hold(t, f.direct, "k")
	waiter := enqueue(t, c, "k")
	f.Blackhole()
	expect.OK(t, lease.Release(t.Context()))
	f.Cut()
	f.Resume()
	waiter.granted(t)
}

func TestAWaiterOutlivesAHolderThatNeverReleases(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	gone := connect(t, rdb, short)
	hold(t, gone, "k")
	waiter := enqueue(t, connect(t, rdb), "k") // its own renewals are 20 minutes apart
	expect.OK(t, gone.Close())
	waiter.granted(t)
}

func TestLiveWaitersOutlastTheLivenessTimeout(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open(short)
		lease := hold(t, c, "k")
		line := []ticket{enqueue(t, open(short), "k"), enqueue(t, open(short), "k")}
		before := collect(t, c.Line(t.Context(), "k"))
		outlast(t, c, 2*shortLiveness)
		line = append(line, enqueue(t, open(short), "k"))
		expect.Equal(t, "first waiter", collect(t, c.Line(t.Context(), "k"))[0].ID, before[0].ID)
		for _, next := range line {
			expect.OK(t, lease.Release(t.Context()))
			lease = next.granted(t)
		}
	})
}

func TestAfterDataLossTheHolderIsToldAndTheWaiterJoinsAgain(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	c := connect(t, server.Client(t), short)
	lease := hold(t, c, "k")
	waiter := enqueue(t, c, "k")
	server.Kill()
	ends(t, lease, core.ErrLost)
	server.Start(t)
	expect.Equal(t, "the token grew", waiter.granted(t).Token() > lease.Token(), true)
}

func TestAReleaseFindsOutThatTheLockWasLost(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	expect.Is(t, connect(t, rdb).Do(t.Context(), "k", func(ctx context.Context) error { return rdb.FlushAll(ctx).Err() }), core.ErrLost)
}

func TestContentionAndOutageAreDifferentErrors(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	c := connect(t, server.Client(t))
	hold(t, c, "k")
	_, busy := c.TryAcquire(t.Context(), "k")
	server.Kill()
	_, down := c.TryAcquire(t.Context(), "k")
	expect.Is(t, busy, core.ErrBusy)
	expect.Is(t, down, core.ErrUnavailable)
	expect.Equal(t, "confused", errors.Is(busy, core.ErrUnavailable) || errors.Is(down, core.ErrBusy), false)
}

func TestAHolderLearnsThatAFailoverUndidItsGrant(t *testing.T) {
	t.Parallel()
	rdb, ctx := testserver.StartRedis(t).Client(t), t.Context()
	first := hold(t, connect(t, rdb), "k")
	waiter := enqueue(t, connect(t, rdb, core.WithLivenessTimeout(4*time.Second)), "k")
	lagging := rdb.Dump(ctx, "qlock:l:k").Val() // what a replica might have
	expect.OK(t, first.Release(ctx))
	lease := waiter.granted(t)
	expect.OK(t, rdb.RestoreReplace(ctx, "qlock:l:k", time.Hour, lagging).Err())
	ends(t, lease, core.ErrLost)
}

func TestRepeatingAFailedExtendAddsOnce(t *testing.T) {
	f, c := newFaulty(t, core.WithLivenessTimeout(4*time.Second))
	lease := hold(t, c, "k", core.WithTTL(time.Minute))
	f.HoldReplies()
	expect.Is(t, lease.Extend(timeout(t, 200*time.Millisecond), time.Minute), context.DeadlineExceeded)
	f.Resume()
	outlast(t, f.direct, 2*time.Second) // a renewal has reported the extension
	expect.OK(t, lease.Extend(t.Context(), time.Minute))
	expect.Equal(t, "TTL", inspect(t, c, "k").Holder.TTL, 2*time.Minute)
}

func TestAHolderLearnsThatAFailoverUndidItsExtension(t *testing.T) {
	t.Parallel()
	rdb, ctx := testserver.StartRedis(t).Client(t), t.Context()
	c := connect(t, rdb, core.WithLivenessTimeout(6*time.Second))
	lease := hold(t, c, "k", core.WithTTL(3500*time.Millisecond)) // it ends between two renewals
	lagging := rdb.Dump(ctx, "qlock:l:k").Val()
	expect.OK(t, lease.Extend(ctx, time.Hour))
	expect.OK(t, rdb.RestoreReplace(ctx, "qlock:l:k", time.Hour, lagging).Err())
	hold(t, connect(t, rdb), "k")
	expect.Is(t, context.Cause(lease.Context()), core.ErrExpired)
}

func TestAResumedHolderLearnsThatAFailoverUndidItsDetach(t *testing.T) {
	f, c := newFaulty(t, core.WithLivenessTimeout(3*time.Second))
	ctx := t.Context()
	first := hold(t, c, "k", core.WithTTL(time.Hour))
	lagging := f.rdb.Dump(ctx, "qlock:l:k").Val()
	id, err := first.Detach(ctx)
	expect.OK(t, err)
	lease, err := c.Resume(ctx, "k", id)
	expect.OK(t, err)
	expect.OK(t, f.rdb.RestoreReplace(ctx, "qlock:l:k", time.Hour, lagging).Err())
	outlast(t, f.direct, 2*time.Second) // a renewal has brought the news
	f.Blackhole()
	hold(t, f.direct, "k")
	expect.Is(t, context.Cause(lease.Context()), core.ErrLost)
}

func TestTheReleaseOfADetachedLeaseOutlastsAnOutage(t *testing.T) {
	const liveness = time.Second
	for name, finish := range map[string]func(t *testing.T, c *core.Client, lease *core.Lease, end func()){
		"in the background": func(_ *testing.T, _ *core.Client, _ *core.Lease, end func()) { end() },
		"by a second call": func(t *testing.T, c *core.Client, lease *core.Lease, end func()) {
			expect.OK(t, c.Close()) // which ends the tries in the background
			expect.Is(t, lease.Release(timeout(t, time.Millisecond)), core.ErrUnavailable)
			end()
			testserver.Eventually(t, "it is confirmed", func() bool { return lease.Release(t.Context()) == nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, c := newFaulty(t, core.WithLivenessTimeout(liveness), core.WithBreaker(core.Breaker{Timeout: liveness}))
			id, err := hold(t, connect(t, f.rdb), "k", core.WithTTL(time.Hour)).Detach(t.Context())
			expect.OK(t, err)
			lease, err := c.Resume(t.Context(), "k", id)
			expect.OK(t, err)

			f.Swallow("release", math.MaxInt)
			expect.Is(t, lease.Release(t.Context()), core.ErrUnavailable)
			outlast(t, connect(t, f.rdb), 2*liveness)
			finish(t, c, lease, func() {
				f.Cut()
				f.Swallow("", 0)
			})
			testserver.Eventually(t, "the lock is free", func() bool { return !inspect(t, f.direct, "k").Locked })
		})
	}
}
