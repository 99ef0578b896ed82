package telemetry

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
)

const scope = "github.com/queuedlock/qlock/core/telemetry"

const (
	groupKey   = attribute.Key("qlock.group")
	outcomeKey = attribute.Key("qlock.outcome")
	reasonKey  = attribute.Key("qlock.reason")
	eventKey   = attribute.Key("qlock.event")
	nodeKey    = attribute.Key("qlock.node")
	queueKey   = attribute.Key("qlock.job.queue")
	placeKey   = attribute.Key("qlock.place")
	cacheKey   = attribute.Key("qlock.cache")
	resultKey  = attribute.Key("qlock.result")
)

// Observer is a [core.Observer] and a [dedupe.Observer]. One can serve any number
// of clients and caches.
type Observer struct {
	instruments
	meter    metric.Meter
	tracer   trace.Tracer
	group    func(name string) string
	breakers breakers
}

var (
	_ core.Observer   = (*Observer)(nil)
	_ dedupe.Observer = (*Observer)(nil)
)

// New returns an observer. It fails with [core.ErrInvalid] on a nil option or
// provider.
func New(opts ...Option) (*Observer, error) {
	c := config{meters: otel.GetMeterProvider(), tracers: otel.GetTracerProvider()}
	for _, opt := range opts {
		if opt == nil {
			return nil, fmt.Errorf("%w: a telemetry option is nil", core.ErrInvalid)
		}
		opt(&c)
	}
	if c.meters == nil || c.tracers == nil {
		return nil, fmt.Errorf("%w: a telemetry provider is nil", core.ErrInvalid)
	}
	o := &Observer{meter: c.meters.Meter(scope), tracer: c.tracers.Tracer(scope), group: c.group}
	o.breakers.open = map[string]int64{}
	err := o.create(o.meter)
	if err == nil {
		_, err = o.meter.RegisterCallback(func(_ context.Context, gauges metric.Observer) error {
			o.breakers.observe(gauges, o.breakerOpen)
			return nil
		}, o.breakerOpen)
	}
	if err != nil {
		return nil, fmt.Errorf("qlock: create the metrics: %w", err)
	}
	return o, nil
}

// Observe implements [core.Observer].
func (o *Observer) Observe(ctx context.Context, e core.Event) {
	ctx = counted(ctx)
	group := o.groupOf(e.Name)
	o.events.Add(ctx, 1, labels(group, eventKey.String(e.Kind.String())))
	byQueue := func() metric.MeasurementOption { return labels(group, queueKey.String(valid(e.Job.Queue))) }
	switch e.Kind {
	case core.EventBreaker:
		o.breakers.note(&e)
	case core.EventWakeFailed:
		o.wakeFailures.Add(ctx, 1, byQueue())
	case core.EventHalted:
		o.halts.Add(ctx, 1, byQueue())
	case core.EventRescued:
		o.rescues.Add(ctx, 1, byQueue())
	default:
		o.observeRequest(ctx, &e, group)
	}
}

func (o *Observer) observeRequest(ctx context.Context, e *core.Event, group string) {
	// Such an event ends what was never seen to begin. It would drive the gauges
	// below zero, and skew the rest towards failure.
	if !e.Sampled {
		return
	}
	switch e.Kind {
	case core.EventQueued:
		o.waiters.Add(ctx, 1, labels(group))
	case core.EventAcquired, core.EventGaveUp, core.EventParked, core.EventSkipped:
		o.observeWait(ctx, e, group)
	case core.EventReleased, core.EventExpired, core.EventLost, core.EventDetached:
		outcome := outcomeKey.String(e.Kind.String())
		o.holders.Add(ctx, -1, labels(group))
		o.holdTime.Record(ctx, e.Held.Seconds(), labels(group, outcome))
		o.span(ctx, "qlock.hold", e.Held, e, outcome, e.Kind == core.EventExpired || e.Kind == core.EventLost)
	default: // EventDeferred and EventAcknowledged, too, end no wait and no hold
	}
}

func (o *Observer) observeWait(ctx context.Context, e *core.Event, group string) {
	name, failed := waitOutcome(e)
	outcome := outcomeKey.String(name)
	both := labels(group, outcome)
	o.requests.Add(ctx, 1, both)
	if e.Reason != "" {
		o.waits.Add(ctx, 1, labels(group, reasonKey.String(string(e.Reason))))
	}
	if e.Queued {
		o.waiters.Add(ctx, -1, labels(group))
	}
	if e.Kind == core.EventAcquired {
		o.holders.Add(ctx, 1, labels(group))
	}
	if e.Kind == core.EventParked { // the wait goes on, and a later delivery reports all of it
		trace.SpanFromContext(ctx).AddEvent("qlock.parked", trace.WithAttributes(describe(e)...))
		return
	}
	o.waitTime.Record(ctx, e.Waited.Seconds(), both)
	o.span(ctx, "qlock.wait", e.Waited, e, outcome, failed)
}

// waitOutcome names the end of a wait, and says whether that is a fault.
func waitOutcome(e *core.Event) (name string, failed bool) {
	switch {
	case e.Kind != core.EventGaveUp:
		return e.Kind.String(), false
	case errors.Is(e.Err, core.ErrUnavailable):
		return "unavailable", true
	case errors.Is(e.Err, core.ErrRefused):
		return "refused", true
	case errors.Is(e.Err, core.ErrQueueFull):
		return "queue_full", false
	case errors.Is(e.Err, context.Canceled), errors.Is(e.Err, core.ErrClosed):
		return "cancelled", false
	case errors.Is(e.Err, core.ErrBusy):
		return "busy", false
	case errors.Is(e.Err, core.ErrLost):
		return "lost", true
	default:
		return "error", true
	}
}

// ObserveGet implements [dedupe.Observer].
func (o *Observer) ObserveGet(ctx context.Context, cache string, result dedupe.Result) {
	o.cacheGets.Add(counted(ctx), 1, metric.WithAttributes(cacheKey.String(valid(cache)), resultKey.String(result.String())))
}

// ObserveLoad implements [dedupe.Observer].
func (o *Observer) ObserveLoad(ctx context.Context, cache string, took time.Duration, err error) {
	outcome := "ok"
	if err != nil {
		outcome = "error"
	}
	o.loadTime.Record(counted(ctx), took.Seconds(), metric.WithAttributes(cacheKey.String(valid(cache)), outcomeKey.String(outcome)))
}

func (o *Observer) groupOf(name string) string {
	if o.group == nil || name == "" {
		return ""
	}
	return valid(o.group(name))
}

func labels(group string, attrs ...attribute.KeyValue) metric.MeasurementOption {
	if group != "" {
		attrs = append(attrs, groupKey.String(group))
	}
	return metric.WithAttributeSet(attribute.NewSet(attrs...))
}

// counted hides the end of ctx, since older SDKs drop the measurements of a context that has ended.
func counted(ctx context.Context) context.Context { return context.WithoutCancel(ctx) }

// valid makes text UTF-8. One string that is not can fail a whole export.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

// Option configures an [Observer].
type Option func(*config)

type config struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	group   func(name string) string
}

// WithMeterProvider sends metrics to provider. The default is the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithTracerProvider sends spans to provider. The default is the global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithGroups gives the locks' metrics the attribute qlock.group, which is what
// group returns for the lock's name, unless that is "". The function must have
// few results, give the same for the same name, and be safe for concurrent use.
// By default all locks are counted together.
func WithGroups(group func(name string) string) Option { return func(c *config) { c.group = group } }
