package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func evict(t *testing.T, c *core.Client, which core.Selection) core.Removed {
	t.Helper()
	removed, err := c.Evict(t.Context(), "k", which)
	expect.OK(t, err)
	return removed
}

func TestEvictSparesASuccessor(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		first, next := hold(t, c, "k"), enqueue(t, c, "k")
		seen := inspect(t, c, "k")
		expect.OK(t, first.Release(t.Context()))
		late := enqueue(t, c, "k")
		expect.Equal(t, "removed", evict(t, c, core.Selection{LastToken: seen.LastToken, JoinedBy: seen.Time}), core.Removed{})
		expect.OK(t, next.granted(t).Release(t.Context()))
		late.granted(t)
	})
}

func TestEvictTakesTheReadersThatWereSeenOrJustOne(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		const readers = 70 // more than one operation handles
		c := open()
		var last *core.Lease
		for range readers {
			last = hold(t, c, "k", core.Shared())
		}
		seen := inspect(t, c, "k")
		late := hold(t, c, "k", core.WithLimit(1000)) // its limit lists it before the others

		expect.Equal(t, "none", evict(t, c, core.Selection{}), core.Removed{})
		expect.Equal(t, "one", evict(t, c, core.Selection{FirstToken: last.Token(), LastToken: last.Token()}).Holders, 1)
		ends(t, last, core.ErrLost)
		expect.Equal(t, "the rest", evict(t, c, core.Selection{LastToken: seen.LastToken}).Holders, readers-1)
		expect.OK(t, late.Release(t.Context()))

		_, err := c.Evict(t.Context(), "k", core.Selection{FirstToken: 7})
		expect.Is(t, err, core.ErrInvalid)
	})
}

func TestClearRemovesADamagedKeyButNotANewerOne(t *testing.T) {
	t.Parallel()
	rdb, ctx := testserver.StartRedis(t).Client(t), t.Context()
	c := connect(t, rdb)
	contended := func(name string) string {
		hold(t, c, name)
		locktest.Park(t, c, name, "1")
		return "qlock:l:" + name
	}
	rdb.Set(ctx, "qlock:l:text", "foreign", 0)
	rdb.LPush(ctx, "qlock:l:list", "foreign")
	rdb.ZRemRangeByLex(ctx, contended("no header"), "[#", "($")
	rdb.ZRemRangeByLex(ctx, contended("no records"), "[r", "(s")
	rdb.ZAdd(ctx, contended("a stray waiter"), redis.Z{Member: "w100000000000009 stray"})
	for _, name := range []string{"text", "list", "no header", "no records", "a stray waiter"} {
		removed, err := c.Clear(ctx, name)
		expect.OK(t, err)
		expect.Equal(t, name, removed, core.Removed{Locks: 1})
		hold(t, c, name, core.WithWait(0))
	}

	rdb.Set(ctx, "qlock:l:newer", "2 from the future", 0)
	_, err := c.Clear(ctx, "newer")
	mentions(t, err, "newer release")
	expect.Equal(t, "the key", rdb.Get(ctx, "qlock:l:newer").Val(), "2 from the future")
}

func TestOneBadKeyStopsNoCallOnAllLocks(t *testing.T) {
	t.Parallel()
	rdb, ctx := testserver.StartRedis(t).Client(t), t.Context()
	c := connect(t, rdb)
	good := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	for _, name := range good {
		hold(t, c, name)
		rdb.Set(ctx, "qlock:l:bad-"+name, "foreign", 0)
	}
	reports := func(err error) {
		t.Helper()
		for _, name := range good {
			mentions(t, err, `"bad-`+name+`"`)
		}
	}
	clients, err := c.Clients(ctx, "")
	reports(err)
	expect.Equal(t, "holding", clients[0].Holding, len(good))
	_, err = c.Sweep(ctx, "")
	reports(err)
	removed, err := c.ClearAll(ctx, "")
	reports(err)
	expect.Equal(t, "cleared", removed.Holders, len(good))
	expect.Equal(t, "a bad key", rdb.Get(ctx, "qlock:l:bad-a").Val(), "foreign")
}

func TestEvictingAClientLeavesOthersAndDetachedLeases(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	chosen, other := connect(t, server.Client(t), core.WithLivenessTimeout(time.Hour)), connect(t, server.Client(t))
	hold(t, chosen, "mutex")
	behind := enqueue(t, other, "mutex")
	hold(t, chosen, "shared", core.Shared())
	reader := hold(t, other, "shared", core.Shared())
	_, err := hold(t, chosen, "detached", core.WithTTL(time.Hour)).Detach(t.Context())
	expect.OK(t, err)

	removed, err := other.EvictClients(t.Context(), "", func(id core.Identity) bool { return id.ID == chosen.Identity().ID })
	expect.OK(t, err)
	expect.Equal(t, "removed", removed, core.Removed{Locks: 2, Holders: 2})
	behind.granted(t)
	expect.OK(t, reader.Release(t.Context()))
	expect.Equal(t, "the detached lease is held", inspect(t, other, "detached").Locked, true)
}

func TestAForcedUnlockPassesTheLockOnOnlyOnceTheWorkIsCancelled(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		holder := hold(t, open(), "k") // which hangs, and so never releases
		next := enqueue(t, open(), "k")
		_, err := open().ForceUnlock(t.Context(), "k")
		expect.OK(t, err)
		next.granted(t)
		expect.Is(t, context.Cause(holder.Context()), core.ErrLost)
		expect.Is(t, holder.Release(t.Context()), core.ErrLost)
	})
}

func TestAnEvictedHolderThatIsCutOffKeepsOthersOutUntilItHasStopped(t *testing.T) {
	f, c := newFaulty(t, core.WithLivenessTimeout(2*shortLiveness))
	holder := hold(t, c, "k")
	f.Blackhole()
	evicted, err := f.direct.ForceUnlock(t.Context(), "k")
	expect.OK(t, err)
	expect.Equal(t, "evicted", evicted, 1)
	if shown := inspect(t, f.direct, "k").Holder; shown != nil && (!shown.Revoked || shown.Token != holder.Token()) {
		t.Errorf("it is listed as %+v", shown)
	}
	hold(t, f.direct, "k")
	expect.Is(t, context.Cause(holder.Context()), core.ErrLost)
}

func TestClearingResetsTheScheduleOfALockThatIsNotInUse(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		try := func() error { return c.Do(t.Context(), "k", nothing, core.WithRate(1, time.Hour), core.WithWait(0)) }
		expect.OK(t, try())
		for _, reset := range []func(context.Context, string) (core.Removed, error){c.Clear, c.ClearAll} {
			expect.Is(t, try(), core.ErrBusy)
			_, err := reset(t.Context(), "k")
			expect.OK(t, err)
			expect.OK(t, try())
		}
	})
}
