package core_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func nothing(context.Context) error { return nil }

func TestCallsReturnAtTheirDeadlineWhenRedisHangs(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	c := connect(t, server.Client(t))
	lease := hold(t, c, "held", core.WithTTL(time.Hour))
	server.Freeze()
	defer server.Thaw()
	for name, call := range map[string]func(ctx context.Context) error{
		"Do":          func(ctx context.Context) error { return c.Do(ctx, "k", nothing) },
		"Extend":      func(ctx context.Context) error { return lease.Extend(ctx, time.Second) },
		"Inspect":     func(ctx context.Context) error { _, err := c.Inspect(ctx, "k"); return err },
		"ForceUnlock": func(ctx context.Context) error { _, err := c.ForceUnlock(ctx, "k"); return err },
		"Clients":     func(ctx context.Context) error { _, err := c.Clients(ctx, ""); return err },
		"Check":       func(ctx context.Context) error { _, err := c.Check(ctx); return err },
	} {
		returnsAtDeadline(t, name, call)
	}
	returnsAtDeadline(t, "Release", lease.Release)
}

func returnsAtDeadline(t *testing.T, name string, call func(context.Context) error) {
	t.Helper()
	start := time.Now()
	expect.Is(t, call(timeout(t, 200*time.Millisecond)), context.DeadlineExceeded)
	// The driver's own time-out is 5 s, and the breaker's is 3 s.
	if took := time.Since(start); took > 2*time.Second {
		t.Errorf("%s took %v", name, took)
	}
}

func TestTheDefaultBreakerOpensAndClosesWithinTenSeconds(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	var events recorder
	c := connect(t, server.Client(t), core.WithObserver(&events))
	lease := hold(t, c, "k")
	waiter := enqueue(t, c, "k")
	until := func(done func(error) bool) {
		t.Helper()
		start := time.Now()
		testserver.Eventually(t, "the breaker moves", func() bool { return done(c.Do(timeout(t, time.Second), "free", nothing)) })
		if took := time.Since(start); took > 10*time.Second {
			t.Errorf("the breaker took %v", took)
		}
	}
	server.Freeze()
	until(func(err error) bool { return errors.Is(err, core.ErrUnavailable) })
	expect.Equal(t, "state", events.await(t, core.EventBreaker).Breaker, "open")
	server.Thaw()
	until(func(err error) bool { return err == nil })
	testserver.Eventually(t, "the last change is to closed", func() bool {
		changes := events.of(core.EventBreaker)
		return changes[len(changes)-1].Breaker == "closed"
	})

	expect.OK(t, lease.Release(t.Context()))
	waiter.granted(t)
}

func TestAnOpenBreakerStopsOnlyNewRequests(t *testing.T) {
	const liveness = 6 * time.Second
	f, c := newFaulty(t, core.WithLivenessTimeout(liveness),
		core.WithBreaker(core.Breaker{Timeout: 2 * time.Second, Failures: 1, Cooldown: time.Hour}))
	lease := hold(t, c, "k")
	waiter := enqueue(t, c, "k")
	f.Blackhole()
	err := c.Do(t.Context(), "free", nothing)
	expect.Is(t, err, core.ErrUnavailable)
	expect.Equal(t, "passes for the caller's deadline", errors.Is(err, context.DeadlineExceeded), false)
	f.Resume()

	expect.Is(t, c.Do(t.Context(), "free", nothing), core.ErrUnavailable)
	outlast(t, f.direct, liveness)
	expect.OK(t, lease.Release(t.Context()))
	waiter.granted(t)
}

func TestBusyLocksAndImpatientCallersDoNotOpenTheBreaker(t *testing.T) {
	f, c := newFaulty(t, core.WithBreaker(core.Breaker{Timeout: time.Minute, Failures: 1, Cooldown: time.Hour}))
	hold(t, f.direct, "k")
	expect.Is(t, c.Do(t.Context(), "k", nothing, core.WithWait(0)), core.ErrBusy)
	f.HoldReplies()
	for range 6 {
		expect.Is(t, c.Do(timeout(t, 20*time.Millisecond), "k", nothing), context.DeadlineExceeded)
	}
	f.Resume()
	expect.OK(t, c.Do(t.Context(), "free", nothing))
}

func TestFailOpenRunsUnlockedOnlyInAnOutage(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	var events recorder
	c := connect(t, server.Client(t), core.WithObserver(&events), core.WithSampling(0))
	runs := 0
	work := func(ctx context.Context) error {
		if _, locked := core.FromContext(ctx); !locked {
			runs++
		}
		return nil
	}
	hold(t, c, "k")
	expect.Is(t, c.Do(t.Context(), "k", work, core.FailOpen(), core.WithWait(0)), core.ErrBusy)
	server.Kill()
	expect.Is(t, c.Do(t.Context(), "k", work), core.ErrUnavailable)
	expect.OK(t, c.Do(t.Context(), "k", work, core.FailOpen()))
	expect.Equal(t, "unlocked runs", runs, 1)
	expect.Is(t, events.await(t, core.EventUnlocked).Err, core.ErrUnavailable)
}

// A caller's own patience says nothing about the server, which may be serving a holder.
func TestAShortWaitFailsOpenOnlyOnceTheServerIsKnownToBeSilent(t *testing.T) {
	f, c := newFaulty(t)
	hold(t, c, "k")
	f.Blackhole()
	ran := errors.New("it ran unlocked")
	failOpen := func() error {
		return c.Do(t.Context(), "k", func(context.Context) error { return ran }, core.FailOpen(), core.WithWait(time.Millisecond))
	}
	expect.Is(t, failOpen(), core.ErrRefused)
	testserver.Eventually(t, "the work runs unlocked", func() bool { return errors.Is(failOpen(), ran) })
}

func TestManyImpatientCallersOpenTheBreakerNoLater(t *testing.T) {
	f, c := newFaulty(t)
	f.Blackhole()
	start := time.Now()
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			for time.Since(start) < time.Minute {
				if err := c.Do(timeout(t, 200*time.Millisecond), "k", nothing); strings.Contains(err.Error(), "breaker") {
					return
				}
			}
		})
	}
	wg.Wait()
	if took := time.Since(start); took > 10*time.Second {
		t.Errorf("the breaker took %v", took)
	}
}

func TestWithWaitBoundsAWaitOnAHungRedis(t *testing.T) {
	f, c := newFaulty(t, core.WithBreaker(core.Breaker{Timeout: time.Hour}))
	f.Blackhole()
	expect.Is(t, c.Do(timeout(t, 4*time.Second), "k", nothing, core.WithWait(time.Millisecond)), core.ErrUnavailable)
}
