package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// inEachOrder runs test on calls that mention the lock "k" twice, with a and with b.
func inEachOrder(t *testing.T, a, b []core.Option, test func(*testing.T, *core.Client, string, []core.Option)) {
	t.Helper()
	for _, pair := range [][2][]core.Option{{a, b}, {b, a}} {
		first, second := pair[0], core.WithAlso("k", pair[1]...)
		inBubble(t, func(t *testing.T, c *core.Client) { test(t, c, "k", append(slices.Clip(first), second)) })
		inBubble(t, func(t *testing.T, c *core.Client) {
			test(t, c, "main", []core.Option{core.WithAlso("k", first...), second})
		})
	}
}

func options(opts ...core.Option) []core.Option { return opts }

func TestANameThatComesTwiceIsHeldOnTheStricterTerms(t *testing.T) {
	type share struct {
		weight, limit int
		ttl           time.Duration
	}
	for name, tc := range map[string]struct {
		a, b []core.Option
		want share
	}{
		"a reader and a writer":    {options(core.Shared()), nil, share{1, 1, 0}},
		"a reader and a semaphore": {options(core.Shared()), options(core.WithLimit(5)), share{1, 5, 0}},
		"two readers":              {options(core.Shared()), options(core.Shared()), share{1, 0, 0}},
		"limit and weight":         {options(core.WithLimit(9), core.WithWeight(3)), options(core.WithLimit(5)), share{3, 5, 0}},
		"a weight above the limit": {options(core.WithLimit(9), core.WithWeight(3)), options(core.WithLimit(2)), share{2, 2, 0}},
		"a TTL and none":           {options(core.WithTTL(time.Hour)), nil, share{1, 1, time.Hour}},
		"two TTLs":                 {options(core.WithTTL(time.Hour)), options(core.WithTTL(time.Minute)), share{1, 1, time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			inEachOrder(t, tc.a, tc.b, func(t *testing.T, c *core.Client, name string, opts []core.Option) {
				hold(t, c, name, opts...)
				holder := inspect(t, c, "k").Holder
				expect.Equal(t, "terms", share{holder.Weight, holder.Limit, holder.TTL.Round(time.Second)}, tc.want)
			})
		})
	}
}

func TestANameThatComesTwiceIsAwaitedOnTheStricterTerms(t *testing.T) {
	t.Run("wait", func(t *testing.T) {
		inEachOrder(t, options(core.WithWait(time.Hour)), options(core.WithWait(time.Second)),
			func(t *testing.T, c *core.Client, name string, opts []core.Option) {
				hold(t, c, "k")
				start := time.Now()
				expect.Is(t, c.Do(t.Context(), name, nothing, opts...), core.ErrBusy)
				expect.Equal(t, "waited", time.Since(start), time.Second)
			})
	})
	t.Run("line", func(t *testing.T) {
		inEachOrder(t, nil, options(core.WithMaxWaiters(0)),
			func(t *testing.T, c *core.Client, name string, opts []core.Option) {
				hold(t, c, "k")
				expect.Is(t, c.Do(timeout(t, time.Minute), name, nothing, opts...), core.ErrQueueFull)
			})
	})
	t.Run("rate", func(t *testing.T) {
		for _, loose := range [][]core.Option{nil, {core.WithRate(1, time.Second), core.WithBurst(5)}} {
			inEachOrder(t, loose, options(core.WithRate(1, time.Minute)),
				func(t *testing.T, c *core.Client, name string, opts []core.Option) {
					start := time.Now()
					expect.OK(t, c.Do(t.Context(), name, nothing, opts...))
					expect.OK(t, c.Do(t.Context(), name, nothing, opts...))
					expect.Equal(t, "gap", time.Since(start).Round(time.Second), time.Minute)
				})
		}
	})
	t.Run("re-entry", func(t *testing.T) {
		inEachOrder(t, nil, options(core.WithReentry(core.ReentryPass)),
			func(t *testing.T, c *core.Client, name string, opts []core.Option) {
				expect.Is(t, c.Do(hold(t, c, "k").Context(), name, nothing, opts...), core.ErrDeadlock)
			})
	})
}

func TestANameThatComesTwiceFailsOpenOnlyIfBothMentionsDo(t *testing.T) {
	f, c := newFaulty(t, core.WithBreaker(core.Breaker{Timeout: 100 * time.Millisecond}))
	f.Blackhole()
	expect.Is(t, c.Do(t.Context(), "k", nothing, core.FailOpen(), core.WithAlso("k")), core.ErrUnavailable)
	expect.Is(t, c.Do(t.Context(), "k", nothing, core.WithAlso("k", core.FailOpen())), core.ErrUnavailable)
	expect.OK(t, c.Do(t.Context(), "k", nothing, core.FailOpen(), core.WithAlso("k", core.FailOpen())))
}

func TestTooManyFurtherLocksAreRefusedBeforeAnyIsTaken(t *testing.T) {
	t.Parallel()
	var events recorder
	c := core.NewInMemory(core.WithObserver(&events))
	defer c.Close()
	var opts []core.Option
	for i := range 101 {
		opts = append(opts, core.WithAlso(fmt.Sprint("further:", i)))
	}
	err := c.Do(t.Context(), "k", nothing, opts...)
	expect.Is(t, err, core.ErrInvalid)
	expect.Equal(t, "the error states the limit", strings.Contains(err.Error(), "at most 100"), true)
	expect.Equal(t, "grants", len(events.of(core.EventAcquired)), 0)
	expect.OK(t, c.Do(t.Context(), "k", nothing, opts[:100]...))
}
