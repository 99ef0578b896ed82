package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"go/build"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/core/telemetry"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*testing.T
	server   *testserver.Redis
	observer *telemetry.Observer
	reader   *sdkmetric.ManualReader
	tracers  *sdktrace.TracerProvider
	spans    *tracetest.SpanRecorder
}

func newRig(t *testing.T, opts ...telemetry.Option) *rig {
	t.Parallel()
	r := &rig{T: t, server: testserver.StartRedis(t), reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
	r.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	var err error
	r.observer, err = telemetry.New(append(opts, telemetry.WithMeterProvider(meters), telemetry.WithTracerProvider(r.tracers))...)
	expect.OK(r, err)
	return r
}

func (r *rig) client(opts ...core.ClientOption) *core.Client {
	return locktest.Client(r, r.server.Client(r), append(opts, core.WithObserver(r.observer))...)
}

// longWait is in seconds. A gauge of a time shows as no more, so that a test need not catch it at one value.
const longWait = 2

// series returns lines such as "requests[busy] 1". A histogram gives its count.
func (r *rig) series() (lines []string) {
	var all metricdata.ResourceMetrics
	expect.OK(r, r.reader.Collect(r.Context(), &all))
	add := func(name string, set attribute.Set, n int64) {
		var values []string
		for _, kv := range set.ToSlice() {
			values = append(values, kv.Value.AsString())
		}
		lines = append(lines, fmt.Sprintf("%s%v %d", strings.TrimPrefix(name, "qlock."), values, n))
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			var points []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, int64(min(p.Value, longWait)))
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, int64(p.Count))
				}
			}
			for _, p := range points {
				add(m.Name, p.Attributes, p.Value)
			}
		}
	}
	return lines
}

func (r *rig) expect(lines ...string) {
	r.Helper()
	var last []string
	defer func() {
		if r.Failed() {
			r.Logf("the series are:\n%s", strings.Join(last, "\n"))
		}
	}()
	for _, line := range lines {
		testserver.Eventually(r, line, func() bool { last = r.series(); return slices.Contains(last, line) })
	}
}

func (r *rig) expectNo(text string) {
	r.Helper()
	if all := strings.Join(r.series(), "\n"); strings.Contains(all, text) {
		r.Fatalf("%q is in:\n%s", text, all)
	}
}

func TestTheGaugesFollowEveryEndOfAWaitAndOfAHold(t *testing.T) {
	r := newRig(t)
	locks, ctx := r.client(), t.Context()
	first := locktest.Hold(t, locks, "account:7")
	next := locktest.Wait(t, locks, "account:7")
	locktest.Wait(t, locks, "account:7")
	_, _ = locks.TryAcquire(ctx, "account:7")
	_, _ = locks.Acquire(ctx, "account:7", core.WithMaxWaiters(1))
	r.expect("holders[] 1", "waiters[] 2", "requests[busy] 1", "requests[queue_full] 1")

	expect.OK(r, first.Release(ctx))
	expect.OK(r, testserver.Receive(t, next))
	_, err := locks.Clear(ctx, "account:7")
	expect.OK(r, err)
	locktest.Hold(t, locks, "timed", core.WithTTL(time.Second))
	id, err := locktest.Hold(t, locks, "deploy", core.WithTTL(time.Hour)).Detach(ctx)
	expect.OK(r, err)
	resumed, err := locks.Resume(ctx, "deploy", id)
	expect.OK(r, err)
	expect.OK(r, resumed.Release(ctx))
	r.expect("hold.duration[released] 2", "hold.duration[lost] 1", "hold.duration[expired] 1", "hold.duration[detached] 1",
		"wait.duration[lost] 1", "events[forced] 1", "holders[] 0", "waiters[] 0")
	r.expectNo("account")
}

func TestALossOutsideTheSampleIsCountedButMovesNoGauge(t *testing.T) {
	r := newRig(t)
	locks := r.client(core.WithSampling(0))
	locktest.Hold(t, locks, "a")
	_, err := locks.ForceUnlock(t.Context(), "a")
	expect.OK(r, err)
	r.expect("events[lost] 1")
	expect.OK(r, locks.Close())
	r.expectNo("holders")
}

func TestParkedJobsAreCountedInRedisByGroup(t *testing.T) {
	r := newRig(t, telemetry.WithGroups(func(name string) string { return name[:1] }))
	here, elsewhere := r.client(), locktest.Client(t, r.server.Client(t))
	_, err := r.observer.ObserveParked(here, "")
	expect.OK(r, err)
	r.expect("parked[] 0")
	for _, name := range []string{"a1", "a2", "\xff"} {
		locktest.Hold(t, elsewhere, name)
	}
	locktest.Park(t, here, "a1", "1")
	locktest.Park(t, elsewhere, "a2", "2", "3")
	r.expect("parked[a] 3", "parked[\uFFFD] 0", "requests[a parked] 1")
	r.expectNo("wait.duration")
	r.server.Kill()
	r.expectNo("parked[a]")
}

func TestTheBreakerGaugeFollowsAnOutage(t *testing.T) {
	r := newRig(t)
	locks := r.client(core.WithBreaker(core.Breaker{Failures: 1}))
	try := func() error { return locks.Do(t.Context(), "a", func(context.Context) error { return nil }) }
	r.server.Kill()
	_ = try()
	r.expect("requests[unavailable] 1", "breaker.open["+r.server.Addr+"] 1")
	r.server.Start(t)
	testserver.Eventually(t, "Redis is back", func() bool { return try() == nil })
	r.expect("breaker.open[" + r.server.Addr + "] 0")
}

func TestSpansCoverTheWaitAndTheHoldUnderTheCallersSpan(t *testing.T) {
	r := newRig(t)
	locktest.Hold(t, locktest.Client(t, r.server.Client(t)), "a", core.WithTTL(time.Second))
	ctx, parent := r.tracers.Tracer("test").Start(t.Context(), "request")
	_ = r.client().Do(ctx, "a", func(ctx context.Context) error { <-ctx.Done(); return nil }, core.WithTTL(time.Second))
	testserver.Eventually(t, "both spans", func() bool { return len(r.spans.Ended()) == 2 })
	for i, span := range r.spans.Ended() {
		name, status := []string{"qlock.wait", "qlock.hold"}[i], []codes.Code{codes.Unset, codes.Error}[i]
		took := span.EndTime().Sub(span.StartTime())
		if span.Name() != name || span.Status().Code != status || took < 10*time.Millisecond ||
			!span.Parent().Equal(parent.SpanContext()) || !slices.Contains(span.Attributes(), attribute.String("qlock.name", "a")) {
			t.Errorf("%s: %v, took %v, %v", span.Name(), span.Status(), took, span.Attributes())
		}
	}
}

func TestCacheResultsAndLoadsAreCounted(t *testing.T) {
	r := newRig(t)
	cache := dedupe.New[int](r.client(), r.server.Client(t), "reports", dedupe.WithObserver(r.observer))
	for range 3 {
		_, _ = cache.Get(t.Context(), "good", func(context.Context) (int, error) { return 1, nil })
	}
	_, _ = cache.Get(t.Context(), "bad", func(context.Context) (int, error) { return 0, errors.New("down") })
	r.expect("cache.gets[reports hit] 2", "cache.gets[reports miss] 2", "cache.load.duration[reports ok] 1", "cache.load.duration[reports error] 1")
}

func TestWhatHappensAfterAContextHasEndedIsCounted(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(t.Context())
	expect.OK(r, r.client().Do(ctx, "k", func(context.Context) error { cancel(); return nil }))
	r.observer.ObserveGet(ctx, "c", dedupe.Miss)
	r.observer.ObserveLoad(ctx, "c", time.Second, ctx.Err())
	for _, line := range []string{"holders[] 0", "cache.gets[c miss] 1", "cache.load.duration[c error] 1"} {
		expect.Equal(t, line, slices.Contains(r.series(), line), true)
	}
}

func TestANilOptionOrProviderIsRefused(t *testing.T) {
	for _, opt := range []telemetry.Option{nil, telemetry.WithMeterProvider(nil), telemetry.WithTracerProvider(nil)} {
		if _, err := telemetry.New(opt); !errors.Is(err, core.ErrInvalid) {
			t.Error(err)
		}
	}
}

func TestOnlyTheAPIIsImported(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	if err != nil || slices.ContainsFunc(pkg.Imports, func(path string) bool { return strings.Contains(path, "otel/sdk") }) {
		t.Fatal(err, pkg.Imports)
	}
}

type brokenWaker struct{}

func (brokenWaker) Wake(context.Context, []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	return nil, errors.New("no such table")
}

func TestAFailedWakeIsCountedEvenIfNothingIsSampled(t *testing.T) {
	r := newRig(t)
	locks := r.client(core.WithSampling(0))
	lease := locktest.Hold(t, locks, "x")
	parker, err := locks.NewParker("test", brokenWaker{}, core.WithWaitSlots(0))
	expect.OK(r, err)
	err = parker.Do(t.Context(), "x", jobdriver.Delivery{Job: jobdriver.Job{Queue: "mail", ID: "1"}}, func(context.Context) error { return nil })
	if _, parked := errors.AsType[*core.PutBack](err); !parked {
		t.Fatal(err)
	}
	expect.OK(r, lease.Release(t.Context()))
	testserver.Eventually(t, "the failure is counted", func() bool {
		return slices.ContainsFunc(r.series(), func(line string) bool { return strings.HasPrefix(line, "wake.failures[mail] ") })
	})
}

func TestARefusalIsAnOutcomeOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.server.Do(t, "acl", "setuser", "default", "-@scripting")
	if _, err := r.client().Acquire(t.Context(), "x"); !errors.Is(err, core.ErrRefused) {
		t.Fatal(err)
	}
	r.expect("requests[refused] 1")
}

func TestWaitsAreCountedByTheirReason(t *testing.T) {
	r := newRig(t)
	locks := r.client()
	expect.OK(r, locks.Pause(t.Context(), "paused", time.Hour))
	for _, name := range []string{"paused", "rated", "rated", "rated"} {
		_, _ = locks.TryAcquire(t.Context(), name, core.Shared(), core.WithRate(1, time.Hour))
	}
	r.expect("waits[pause] 1", "waits[rate] 2")
}
