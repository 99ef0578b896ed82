package core_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMixedKindsWithCancellationsNeverOverlap(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		kinds := []struct {
			weight, limit int64
			opts          []core.Option
		}{
			{1, 1, nil},
			{1, 1, []core.Option{core.WithPriority(5), core.WithRandomOrder()}},
			{1, 3, []core.Option{core.WithLimit(3)}},
			{2, 3, []core.Option{core.WithLimit(3), core.WithWeight(2), core.WithMaxWaiters(4)}},
			{1, 99, []core.Option{core.Shared()}},
		}
		var inside, turns atomic.Int64
		var wg sync.WaitGroup
		for g := range 10 {
			c := open(core.WithBreaker(core.Breaker{Timeout: time.Minute})) // SQLite's writers are served in no order
			wg.Go(func() {
				for i := range 60 {
					kind := kinds[(g+i)%len(kinds)]
					ctx := timeout(t, []time.Duration{time.Minute, time.Minute, time.Millisecond}[i%3])
					err := c.Do(ctx, "k", func(context.Context) error {
						turns.Add(1)
						before := inside.Add(kind.weight)
						_, err := c.Inspect(t.Context(), "k") // takes a moment
						if weight := max(before, inside.Add(-kind.weight)+kind.weight); weight > kind.limit {
							t.Errorf("a weight of %d under a limit of %d", weight, kind.limit)
						}
						return err
					}, kind.opts...)
					if err != nil && !errors.Is(err, core.ErrQueueFull) && i%3 != 2 {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		expect.Equal(t, "most calls got a turn", turns.Load() >= 300, true)
		expect.OK(t, hold(t, open(), "k").Release(t.Context()))
	})
}

func TestReadersShareAndDoNotStarveAWriter(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		first, second := hold(t, c, "k", core.Shared()), hold(t, c, "k", core.Shared())
		writer := enqueue(t, c, "k")
		const readers = 150 // more than one operation grants
		late := make([]ticket, readers)
		for i := range late {
			late[i] = begin(t.Context(), c, "k", core.Shared())
		}
		awaitWaiters(t, c, "k", readers+1)
		expect.OK(t, first.Release(t.Context()))
		expect.OK(t, second.Release(t.Context()))
		expect.OK(t, writer.granted(t).Release(t.Context()))
		for _, reader := range late {
			reader.granted(t)
		}
	})
}

func TestPriorityGoesFirstAndAFullLineRefuses(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		lease := hold(t, c, "k")
		enqueue(t, c, "k", core.WithMaxWaiters(2))
		urgent := enqueue(t, c, "k", core.WithMaxWaiters(2), core.WithPriority(1))
		begin(t.Context(), c, "k", core.WithMaxWaiters(2)).failed(t, core.ErrQueueFull, core.ErrBusy)
		expect.OK(t, lease.Release(t.Context()))
		urgent.granted(t)
	})
}

func TestRandomOrderIsNotArrivalOrder(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		hold(t, c, "k")
		for i := range 16 { // one chance in 16! that they stay sorted
			enqueue(t, c, "k", core.WithRandomOrder(), core.WithMetadata(map[string]string{"n": strconv.Itoa(100 + i)}))
		}
		var order []string
		for _, r := range collect(t, c.Line(t.Context(), "k")) {
			order = append(order, r.Metadata["n"])
		}
		expect.Equal(t, "sorted", slices.IsSorted(order), false)
	})
}

func TestAcquireAllInOppositeOrdersDoesNotDeadlock(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var wg sync.WaitGroup
		for _, names := range [][]string{{"a", "b", "c"}, {"c", "b", "a", "c"}} {
			c := open()
			wg.Go(func() {
				for range 40 {
					lease, err := c.AcquireAll(timeout(t, time.Minute), names)
					if err != nil || lease.TokenFor("c") == 0 || lease.TokenFor("a") != lease.Token() || lease.TokenFor("d") != 0 {
						t.Errorf("lease %v, error %v", lease, err)
						return
					}
					if err := lease.Release(t.Context()); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
	})
}

func TestAcquireAllIsAllOrNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, ctx, names := open(), t.Context(), []string{"a", "b"}
		blocker := hold(t, c, "b")
		_, err := c.AcquireAll(ctx, names, core.WithWait(10*time.Millisecond))
		expect.Is(t, err, core.ErrBusy)
		expect.Equal(t, "a is held after a failure", inspect(t, c, "a").Locked, false)

		awaitWaiters(t, c, "b", 0)
		failure := make(chan error)
		go func() { _, err := c.AcquireAll(ctx, names); failure <- err }()
		awaitWaiters(t, c, "b", 1)
		_, err = c.ForceUnlock(ctx, "a")
		expect.OK(t, err)
		expect.Is(t, testserver.Receive(t, failure), core.ErrLost)

		expect.OK(t, blocker.Release(ctx))
		lease, err := c.AcquireAll(ctx, names)
		expect.OK(t, err)
		_, err = c.ForceUnlock(ctx, "b")
		expect.OK(t, err)
		ends(t, lease, core.ErrLost)
		expect.Is(t, lease.Release(ctx), core.ErrLost)
		expect.Equal(t, "a is held after the release", inspect(t, c, "a").Locked, false)
	})
}

func TestTheTTLOfAcquireAllCountsFromItsLastGrant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory()
		defer func() { expect.OK(t, c.Close()) }()
		hold(t, c, "b", core.WithTTL(time.Minute))
		lease, err := c.AcquireAll(t.Context(), []string{"a", "b"}, core.WithTTL(5*time.Second))
		expect.OK(t, err)
		granted := time.Now()
		hold(t, c, "a")
		expect.Is(t, context.Cause(lease.Context()), core.ErrExpired)
		expect.Equal(t, "held for", time.Since(granted).Round(time.Second), 5*time.Second)
	})
}

func TestReentryStrategies(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, pass := open(), core.WithReentry(core.ReentryPass)
		outer := hold(t, c, "k", core.WithTTL(time.Hour))
		ctx := outer.Context()

		expect.Is(t, c.Do(ctx, "other", func(ctx context.Context) error { return c.Do(ctx, "k", nothing) }), core.ErrDeadlock)
		expect.Is(t, c.Do(ctx, "k", nothing, core.WithReentry(core.ReentryWait), core.WithWait(0)), core.ErrBusy)
		expect.OK(t, c.Do(ctx, "k", nothing, pass, core.Shared()))
		expect.OK(t, c.Do(ctx, "k", nothing, core.WithReentry(core.ReentryExtend), core.WithTTL(time.Hour)))
		inner := begin(ctx, c, "k", pass).granted(t)
		expect.Equal(t, "token", inner.Token(), outer.Token())

		holder := inspect(t, c, "k").Holder
		expect.Equal(t, "re-entries, extensions, hours", [3]int{holder.Reentries, holder.Extensions, int(holder.TTL.Hours())}, [3]int{3, 1, 2})
		expect.OK(t, outer.Release(ctx))
		ends(t, inner, context.Canceled)
		expect.OK(t, c.Do(context.WithoutCancel(ctx), "k", nothing)) // a lease that ended holds nothing

		reader := hold(t, c, "k", core.Shared())
		expect.OK(t, c.Do(reader.Context(), "k", nothing, pass, core.Shared()))
		expect.Is(t, c.Do(reader.Context(), "k", nothing, pass), core.ErrDeadlock)
		expect.Is(t, c.Do(reader.Context(), "k", nothing, pass, core.WithLimit(9)), core.ErrDeadlock)
	})
}
