package core_test

import (
	"context"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestEveryStepIsAnEventAndALogLine(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		type key struct{}
		var events recorder
		sink, logs := observer.New(zap.DebugLevel)
		c := open(core.WithLogger(zap.New(sink)), core.WithObserver(&events),
			core.WithObserver(core.ObserverFunc(func(ctx context.Context, e core.Event) {
				if ctx.Value(key{}) == nil || e.Kind != core.EventForced && e.Metadata["m"] != "1" {
					t.Errorf("%+v lacks its caller's context or metadata", e)
				}
			})))
		ctx, tag := context.WithValue(t.Context(), key{}, true), core.WithMetadata(map[string]string{"m": "1"})

		lease := begin(ctx, c, "k", tag, core.WithTTL(time.Hour)).granted(t)
		expect.OK(t, lease.Extend(ctx, time.Second))
		expect.OK(t, c.Do(lease.Context(), "k", nothing, tag, core.WithReentry(core.ReentryPass)))
		begin(ctx, c, "k", tag, core.WithWait(0)).failed(t, core.ErrBusy)
		next := begin(ctx, c, "k", tag)
		events.await(t, core.EventQueued)
		expect.OK(t, lease.Release(ctx))
		next.granted(t)
		_, err := c.ForceUnlock(ctx, "k")
		expect.OK(t, err)
		begin(ctx, c, "k", tag, core.WithTTL(time.Second)).granted(t)

		for _, kind := range []core.EventKind{
			core.EventQueued, core.EventReentered, core.EventExtended, core.EventGaveUp,
			core.EventReleased, core.EventForced, core.EventLost, core.EventExpired,
		} {
			events.await(t, kind)
			expect.Equal(t, kind.String()+" events", len(events.of(kind)), 1)
		}
		waited, released := events.of(core.EventAcquired)[1], events.await(t, core.EventReleased)
		expect.Equal(t, "a wait", waited.Queued && waited.Waited > 0, true)
		expect.Equal(t, "a hold", released.Held > 0 && released.Token == lease.Token(), true)
		expect.Equal(t, "log lines", logs.Len(), 11)
		for _, line := range logs.All() {
			if fields := line.ContextMap(); fields["lock"] != "k" || fields["request"] == "" {
				t.Errorf("%s has the fields %v", line.Message, fields)
			}
		}
	})
}

func TestObserversThatPanicOrBlockHarmNoLease(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		unblock := make(chan struct{})
		defer close(unblock)
		c := open(short,
			core.WithObserver(core.ObserverFunc(func(context.Context, core.Event) { panic("boom") })),
			core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
				if e.Kind == core.EventLost || e.Name == "slow" {
					<-unblock
				}
			})))
		lease := hold(t, c, "k")
		hold(t, c, "lost")
		begin(t.Context(), c, "slow")
		_, err := c.ForceUnlock(t.Context(), "lost")
		expect.OK(t, err)
		outlast(t, c, shortLiveness+shortLiveness/4)
		expect.Equal(t, "the slow caller's lock is held", inspect(t, c, "slow").Locked, true)
		expect.OK(t, lease.Release(t.Context()))
	})
}

func TestSamplingIsPerRequestAndSparesLosses(t *testing.T) {
	t.Parallel()
	var half, none recorder
	c := core.NewInMemory(core.WithObserver(&half), core.WithSampling(0.5))
	for range 200 {
		expect.OK(t, c.Do(t.Context(), "k", nothing))
	}
	expect.OK(t, c.Close())
	acquired := len(half.of(core.EventAcquired))
	expect.Equal(t, "releases", len(half.of(core.EventReleased)), acquired)
	expect.Equal(t, "some but not all", acquired > 0 && acquired < 200, true)

	c = core.NewInMemory(core.WithObserver(&none), core.WithSampling(0))
	expect.OK(t, c.Do(t.Context(), "forced in", nothing, core.AlwaysSample()))
	hold(t, c, "k", core.WithTTL(500*time.Millisecond))
	expect.Equal(t, "the expiry is sampled", none.await(t, core.EventExpired).Sampled, false)
	expect.OK(t, c.Close())
	expect.Equal(t, "acquisitions", len(none.of(core.EventAcquired)), 1)
}
