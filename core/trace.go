package core

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// trace is what all the events of one call have in common. It logs them and
// passes them to the observers. It implements [session.Observer].
type trace struct {
	client   *Client
	ctx      context.Context // observers get the caller's
	metadata map[string]string
	job      jobdriver.Job
	main     string // the call's own lock, if it has others by WithAlso
	sampled  bool
	// unattended says that the call's error does not reach the user's code.
	unattended bool
}

func (c *Client) newTrace(ctx context.Context, o *options) trace {
	share := c.config.sampling
	sampled := share == 1 || o.alwaysSample || rand.Float64() < share
	return trace{client: c, ctx: ctx, metadata: o.metadata, sampled: sampled, unattended: o.extra.Unattended}
}

// ownTrace is for events that no call causes.
func (c *Client) ownTrace() trace { return c.newTrace(context.Background(), &options{}) }

// audience returns the level at which to log e, and whether anyone wants it.
func (t trace) audience(e *Event) (zapcore.Level, bool) {
	level := zap.DebugLevel
	if e.alarming() {
		level = zap.WarnLevel
	} else if !t.sampled {
		return level, false
	}
	cfg := &t.client.config
	return level, len(cfg.observers) > 0 || t.logs(e) && cfg.logger.Core().Enabled(level)
}

// logs reports whether e goes to the logger. A client that was given none logs only the
// failures that no caller is told of.
func (t trace) logs(e *Event) bool {
	switch {
	case t.client.config.logs, e.Kind == EventUnlocked, e.Kind == EventHalted, e.Kind == EventRescued:
		return true
	case errors.Is(e.Err, ErrRefused): // the handler logs these, once a minute
		return false
	default:
		return t.unattended && e.Err != nil
	}
}

// report delivers e now. No lock may be held.
func (t trace) report(e Event) {
	level, wanted := t.audience(&e)
	if !wanted {
		return
	}
	e.Metadata, e.Sampled = t.metadata, t.sampled
	if t.job != (jobdriver.Job{}) {
		e.Job = t.job
	}
	if t.logs(&e) {
		if line := t.client.config.logger.Check(level, "lock "+e.Kind.String()); line != nil {
			line.Write(e.fields()...)
		}
	}
	for _, observer := range t.client.config.observers {
		t.deliver(observer, e)
	}
}

// reportLater delivers e on a goroutine of its own.
func (t trace) reportLater(e Event) {
	if _, wanted := t.audience(&e); wanted {
		t.spawn(e)
	}
}

// spawn stands apart so that only an event that is wanted moves to the heap.
func (t trace) spawn(e Event) { t.client.session.Tasks().Go(func() { t.report(e) }) }

func (t trace) deliver(observer Observer, e Event) {
	defer logging.Recover(t.client.config.logger, "an observer")
	observer.Observe(t.ctx, e)
}

func (t trace) Queued(r *session.Request) {
	t.report(Event{Kind: EventQueued, Name: r.Lock(), RequestID: r.ID(), Reason: t.reason(r.Lock(), session.DelayOf(r.View().Status))})
}

// reason says why a request for lock was not granted at once.
func (t trace) reason(lock string, delay session.Delay) WaitReason {
	switch {
	case delay.Paused:
		return ReasonPause
	case delay.Quarantined:
		return ReasonQuarantine
	case delay.RetryAfter > 0:
		return ReasonRate
	case t.main != "" && t.main != lock:
		return ReasonOtherLock
	default:
		return ReasonBusy
	}
}

func (t trace) Lost(r *session.Request, cause error) { t.reportLater(lossEvent(r, cause)) }

// released raises the event that ends a hold, unless that has been raised.
func (t trace) released(r *session.Request, released session.Released) {
	switch {
	case released.Reported:
	case released.Cause != nil:
		t.report(lossEvent(r, released.Cause))
	default:
		e := holdEvent(EventReleased, r)
		e.Err = released.Err
		t.report(e)
	}
}

// holdEvent starts an event about a request that was granted.
func holdEvent(kind EventKind, r *session.Request) Event {
	v := r.View()
	return Event{Kind: kind, Name: r.Lock(), RequestID: r.ID(), Token: v.Status.Token, Held: time.Since(v.Granted)}
}

func lossEvent(r *session.Request, cause error) Event {
	e := holdEvent(EventLost, r)
	if errors.Is(cause, ErrExpired) {
		e.Kind = EventExpired
	}
	e.Err = cause
	return e
}

func (e *Event) fields() []zap.Field {
	if e.Kind == EventBreaker {
		return []zap.Field{zap.String("node", e.Node), zap.String("state", e.Breaker)}
	}
	fields := []zap.Field{zap.String("lock", e.Name), zap.String("request", e.RequestID), zap.Error(e.Err)}
	if e.Job != (jobdriver.Job{}) {
		fields = append(fields, zap.String("queue", e.Job.Queue), zap.String("job", e.Job.ID))
	}
	if e.Token != 0 {
		fields = append(fields, zap.Int64("token", e.Token))
	}
	if e.Waited != 0 {
		fields = append(fields, zap.Duration("waited", e.Waited))
	}
	if e.Reason != "" {
		fields = append(fields, zap.String("reason", string(e.Reason)))
	}
	if e.Kind == EventPaused {
		fields = append(fields, zap.Duration("pause", e.Pause))
	}
	if e.Held != 0 {
		fields = append(fields, zap.Duration("held", e.Held))
	}
	if len(e.Metadata) > 0 {
		fields = append(fields, zap.Reflect("metadata", e.Metadata))
	}
	return fields
}

// handler takes what happens in the background with no call behind it. It
// implements session.Handler, parking.Reporter and ordering.Reporter.
type handler struct {
	client *Client
	// lastBreakerChange is closed once that change has been reported.
	lastBreakerChange atomic.Pointer[chan struct{}]
}

func (h *handler) Wake(lock string, wake store.Wake) { h.client.router.Wake(lock, wake) }

func (h *handler) Upcoming(lock string, next store.Upcoming, now store.Time) {
	h.client.router.Upcoming(lock, next, now)
}

func (h *handler) Relayed(lock string, wake store.Wake) {
	if wake.Marker == jobdriver.OrderMarker {
		h.client.orderers.Signal(wake.Job)
	} else {
		h.client.router.WakeHere(lock, wake)
	}
}

func (h *handler) Breaker(node, state string) {
	// Each change waits for the one before, so that the last one heard is true.
	reported := make(chan struct{})
	previous := h.lastBreakerChange.Swap(&reported)
	h.client.session.Tasks().Go(func() {
		defer close(reported)
		if previous != nil {
			<-*previous
		}
		h.client.ownTrace().report(Event{Kind: EventBreaker, Node: node, Breaker: state})
	})
}

func (h *handler) Refused(lock string, err error) {
	h.Misconfigured("the store refuses lock operations", zap.String("lock", lock), zap.Error(err))
}

// Misconfigured logs on a goroutine of its own, since a logger may block.
func (h *handler) Misconfigured(msg string, fields ...zap.Field) {
	if entry := h.client.misconfigured.Check(zap.WarnLevel, msg); entry != nil {
		h.client.session.Tasks().Go(func() { entry.Write(fields...) })
	}
}

func (h *handler) Woken(job jobdriver.ParkedJob, err error) {
	e := Event{Kind: EventWoken, Name: job.Lock, RequestID: job.Marker, Job: job.Job, Err: err}
	if err != nil {
		e.Kind = EventWakeFailed
	}
	h.client.ownTrace().reportLater(e)
}

func (h *handler) Halted(lock string, job jobdriver.Job) {
	h.client.ownTrace().reportLater(Event{Kind: EventHalted, Name: lock, Job: job})
}

func (h *handler) Resumed(lock string, job jobdriver.Job) {
	h.client.ownTrace().reportLater(Event{Kind: EventResumed, Name: lock, Job: job})
}

func (h *handler) Rescued(lock string, job jobdriver.Job) {
	h.client.ownTrace().reportLater(Event{Kind: EventRescued, Name: lock, Job: job})
}

func (h *handler) Skipped(lock string, job jobdriver.Job) {
	h.client.ownTrace().report(Event{Kind: EventSkipped, Name: lock, Job: job})
}
