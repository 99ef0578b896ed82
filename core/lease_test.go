package core_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func ttlOf(t *testing.T, c *core.Client, name string) time.Duration {
	t.Helper()
	return inspect(t, c, name).Holder.TTL.Round(time.Hour)
}

func TestExtendAddsToTheTimedLocksOfALease(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, hour := open(), core.WithTTL(time.Hour)
		lease := hold(t, c, "k", hour, core.WithAlso("a"), core.WithAlso("m"), core.WithAlso("z", hour))
		expect.OK(t, lease.Extend(t.Context(), time.Hour))
		for name, want := range map[string]time.Duration{"a": 0, "k": 2 * time.Hour, "m": 0, "z": 2 * time.Hour} {
			expect.Equal(t, "the TTL of "+name, ttlOf(t, c, name), want)
		}
		expect.Is(t, hold(t, c, "untimed", core.WithAlso("too")).Extend(t.Context(), time.Hour), core.ErrInvalid)
	})
}

func TestAnInvalidExtensionExtendsNoLock(t *testing.T) {
	inBubble(t, func(t *testing.T, c *core.Client) {
		lease := hold(t, c, "a", core.WithTTL(time.Hour), core.WithAlso("z", core.WithTTL(store.MaxDuration-time.Hour)))
		expect.Is(t, lease.Extend(t.Context(), 2*time.Hour), core.ErrInvalid)
		expect.Equal(t, "the TTL of a", ttlOf(t, c, "a"), time.Hour)
	})
}

func TestRepeatingAnExtensionThatStoppedHalfwayAddsItOnce(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c := core.NewInMemory(core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventExtended {
			cancel()
		}
	})))
	defer c.Close()
	lease, err := c.AcquireAll(t.Context(), []string{"a", "z"}, core.WithTTL(time.Hour))
	expect.OK(t, err)
	expect.Is(t, lease.Extend(ctx, time.Hour), context.Canceled)
	expect.Is(t, lease.Extend(ctx, time.Hour), context.Canceled)
	for _, want := range []time.Duration{2 * time.Hour, 3 * time.Hour} {
		expect.OK(t, lease.Extend(t.Context(), time.Hour))
		expect.Equal(t, "the TTLs", [2]time.Duration{ttlOf(t, c, "a"), ttlOf(t, c, "z")}, [2]time.Duration{want, want})
	}
}

func manyNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("item:", i))
	}
	return names
}

// If ending one lock went through all the others, this would take many minutes.
func TestALeaseOnThousandsOfLocksEnds(t *testing.T) {
	t.Parallel()
	c := core.NewInMemory(long)
	defer c.Close()
	lease, err := c.AcquireAll(t.Context(), manyNames(10_000))
	expect.OK(t, err)
	released := make(chan error)
	go func() { released <- lease.Release(t.Context()) }()
	expect.OK(t, testserver.Receive(t, released))
	expect.Equal(t, "locks in use", len(collect(t, c.Locks(t.Context(), "item:999"))), 0)
}
