package core_test

import (
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestListingsShowHoldersAndTheLineAcrossPages(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		const n = 230
		// On a busy machine, SQLite under the race detector takes seconds for a batch on so large a lock.
		patient := core.WithBreaker(core.Breaker{Timeout: time.Minute})
		c, ctx := open(core.WithLabel("api"), patient), t.Context()
		metadata := map[string]string{"a b&c=": "<i>\n\xff", "": ""}
		for range n {
			hold(t, c, "k", core.Shared(), core.WithMetadata(metadata), core.WithTTL(time.Hour))
		}
		for range n {
			begin(ctx, c, "k")
		}
		awaitWaiters(t, c, "k", n)
		enqueue(t, c, "k", core.WithPriority(7))

		info := inspect(t, c, "k")
		expect.Equal(t, "locked and queued", info.Locked && info.Queued(), true)
		holders, line := collect(t, c.Holders(ctx, "k")), collect(t, c.Line(ctx, "k"))
		expect.Equal(t, "holders and waiters", [2]int{len(holders), len(line)}, [2]int{n, n + 1})
		h := holders[n-1]
		if h.Client != c.Identity() || h.State != core.StateHeld || h.Token <= holders[0].Token || h.Zombie ||
			!maps.Equal(h.Metadata, metadata) || h.TimeLeft <= 0 || time.Since(h.Since).Abs() > time.Minute {
			t.Errorf("last holder: %+v", h)
		}
		expect.Equal(t, "priority of the first", line[0].Priority, 7)
		expect.Equal(t, "position of the last", line[n].Position, n+1)

		clients, err := c.Clients(ctx, "")
		expect.OK(t, err)
		expect.Equal(t, "client", clients[0], core.ClientInfo{Client: c.Identity(), Holding: n, Waiting: n + 1})

		removed, err := open(patient).Clear(ctx, "k")
		expect.OK(t, err)
		expect.Equal(t, "removed", removed, core.Removed{Locks: 1, Holders: n, Waiters: n + 1})
		locktest.AwaitHolders(t, c, "k", 0)
		expect.Equal(t, "locks in use", len(collect(t, c.Locks(ctx, ""))), 0)
	})
}

func TestLocksAreListedByScanning(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t, "--rename-command", "KEYS", "").Client(t)
	c := connect(t, rdb)
	names := make([]string, 1200)
	for i := range names {
		names[i] = "a[" + strconv.Itoa(i)
	}
	_, err := c.AcquireAll(t.Context(), append(names, "ab"))
	expect.OK(t, err)
	expect.OK(t, c.Do(t.Context(), "a[idle", nothing))
	expect.Equal(t, "locks", len(collect(t, c.Locks(t.Context(), "a["))), len(names))
	expect.Equal(t, "in batches", stat(t, rdb, "commandstats", "cmdstat_scan:calls=") > 1, true)
}

func TestEvictedHoldersAndWaitersAreToldAtOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, operator, ctx := open(), open(), t.Context()
		lease, spared := hold(t, c, "a:1"), hold(t, c, "b:1")
		hold(t, c, "a:2")
		next := enqueue(t, c, "a:1")
		last := enqueue(t, c, "a:1")

		removed, err := operator.ForceUnlockAll(ctx, "a:")
		expect.OK(t, err)
		expect.Equal(t, "forced", removed, core.Removed{Locks: 2, Holders: 2})
		ends(t, lease, core.ErrLost)
		successor := next.granted(t)

		removed, err = operator.ClearAll(ctx, "a:")
		expect.OK(t, err)
		expect.Equal(t, "cleared", removed, core.Removed{Locks: 1, Holders: 1, Waiters: 1})
		ends(t, successor, core.ErrLost)
		last.failed(t, core.ErrLost)
		expect.OK(t, spared.Release(ctx))

		n, err := operator.ForceUnlock(ctx, "never used")
		expect.OK(t, err)
		expect.Equal(t, "evicted from a free lock", n, 0)
	})
}

func TestSweepRemovesOnlyTheDead(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	c, dead := connect(t, rdb), connect(t, rdb, short)
	live := hold(t, c, "k", core.Shared())
	for range 100 {
		hold(t, dead, "k", core.Shared())
	}
	expect.OK(t, dead.Close())
	outlast(t, c, shortLiveness)
	removed, err := c.Sweep(t.Context(), "")
	expect.OK(t, err)
	expect.Equal(t, "something was swept", removed.Holders > 0, true) // background work may sweep a part
	expect.Equal(t, "holders", inspect(t, c, "k").Holders, 1)
	expect.OK(t, live.Release(t.Context()))
}

func TestExtendLockReachesAnotherClientsLease(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, operator := open(), open()
		lease := hold(t, c, "k", core.WithTTL(2*time.Second), core.Shared())
		hold(t, c, "k", core.Shared())
		n, err := operator.ExtendLock(t.Context(), "k", time.Hour)
		expect.OK(t, err)
		expect.Equal(t, "extended", n, 1)
		outlast(t, operator, 2*time.Second)
		expect.OK(t, lease.Release(t.Context()))
	})
}

func TestCheckFindsADangerousEvictionPolicy(t *testing.T) {
	t.Parallel()
	for policy, want := range map[string]string{"noeviction": "", "volatile-lru": "eviction"} {
		findings, err := connect(t, testserver.StartRedis(t, "--maxmemory-policy", policy).Client(t)).Check(t.Context())
		expect.OK(t, err)
		dangers := ""
		for _, f := range findings {
			if f.Danger {
				dangers += f.Topic
			}
		}
		expect.Equal(t, "dangers under "+policy, dangers, want)
	}
}
