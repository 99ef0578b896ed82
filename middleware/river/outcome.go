package riverlock

import (
	"context"
	"log/slog"
	"os"
	"sync"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// A job whose worker has returned nil can still fail: in a worker's own middleware, or in River's
// check of resumable steps. Both run outside any middleware of the Config. River stores the outcome
// up to 250 ms later, which is too long for the next ordered job to wait.
//
// But before it cancels a job's context, River passes an error or a panic to the ErrorHandler, and
// logs a snooze or a cancellation at the debug level. So a job whose context ends with neither has
// succeeded.

// finishedCause is the text of the cause with which River cancels the context of a job that it is
// done with. With any other cause, the outcome may be yet to come.
const finishedCause = "context cancelled as executor finished"

// outcomeHooks is a Config's outermost middleware, its ErrorHandler, and in front of its Logger.
type outcomeHooks struct {
	river.MiddlewareDefaults

	logger  *slog.Logger
	handler river.ErrorHandler            // the user's, or nil
	workers map[string]*jobdriver.Workers // by queue

	mu      sync.Mutex
	pending map[*outcome]struct{} // deliveries that have returned nil, until their contexts end
}

// outcome is what the hooks learn of one delivery.
type outcome struct {
	hooks   *outcomeHooks
	id      int64
	verdict chan jobdriver.Verdict // nil unless a lock middleware wants it
	failed  bool                   // guarded by the hooks' mutex
}

type outcomeKey struct{}

// hookOutcomes puts hooks in front of cfg's ErrorHandler and Logger.
func hookOutcomes(cfg *river.Config) *outcomeHooks {
	h := &outcomeHooks{handler: cfg.ErrorHandler, pending: map[*outcome]struct{}{}}
	h.workers = map[string]*jobdriver.Workers{}
	for name, queue := range cfg.Queues {
		h.workers[name] = &jobdriver.Workers{Count: queue.MaxWorkers}
	}
	next := slog.Handler(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelWarn})) // River's default
	if cfg.Logger != nil {
		next = cfg.Logger.Handler()
	}
	h.logger = slog.New(outcomeLog{next, h})
	cfg.ErrorHandler, cfg.Logger = h, h.logger
	return h
}

// workersOf returns those of the job that ctx belongs to, or nil if Configure has not seen its queue.
func workersOf(ctx context.Context, queue string) *jobdriver.Workers {
	if o, ok := ctx.Value(outcomeKey{}).(*outcome); ok {
		return o.hooks.workers[queue]
	}
	return nil
}

// verdictOf returns the verdict on the delivery that ctx belongs to, and whether it has hooks.
func verdictOf(ctx context.Context, client workingClient, job *rivertype.JobRow) (_ <-chan jobdriver.Verdict, hooked bool) {
	if o, ok := ctx.Value(outcomeKey{}).(*outcome); ok && o.id == job.ID && hasHooks(client, o.hooks) {
		if o.verdict == nil { // several middlewares may ask, of which one orders the job
			o.verdict = make(chan jobdriver.Verdict, 1)
		}
		return o.verdict, true
	}
	verdict := make(chan jobdriver.Verdict, 1)
	context.AfterFunc(ctx, func() { verdict <- jobdriver.Undecided })
	return verdict, false
}

// Work implements [rivertype.WorkerMiddleware].
func (h *outcomeHooks) Work(ctx context.Context, job *rivertype.JobRow, doInner func(context.Context) error) error {
	if ctx.Done() == nil {
		return doInner(ctx)
	}
	if workers := h.workers[job.Queue]; workers != nil {
		workers.Busy.Add(1)
		defer workers.Busy.Add(-1)
	}
	o, returnedNil := &outcome{hooks: h, id: job.ID}, false
	defer func() { // after a panic too
		if o.verdict != nil && returnedNil {
			h.await(ctx, o)
		} else if o.verdict != nil {
			o.verdict <- jobdriver.Rejected
		}
	}()
	err := doInner(context.WithValue(ctx, outcomeKey{}, o))
	returnedNil = err == nil
	return err
}

// await gives the verdict on a delivery when its context ends.
func (h *outcomeHooks) await(ctx context.Context, o *outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.pending[o] = struct{}{}
	context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.pending, o)
		switch {
		case o.failed:
			o.verdict <- jobdriver.Rejected
		case context.Cause(ctx).Error() == finishedCause:
			o.verdict <- jobdriver.Accepted
		default:
			o.verdict <- jobdriver.Undecided
		}
	})
}

func (h *outcomeHooks) noteFailure(id int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for o := range h.pending {
		o.failed = o.failed || o.id == id
	}
}

func (h *outcomeHooks) anyPending() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.pending) > 0
}

// HandleError implements [river.ErrorHandler].
func (h *outcomeHooks) HandleError(ctx context.Context, job *rivertype.JobRow, err error) *river.ErrorHandlerResult {
	if h.noteFailure(job.ID); h.handler == nil {
		return nil
	}
	return h.handler.HandleError(ctx, job, err)
}

// HandlePanic implements [river.ErrorHandler].
func (h *outcomeHooks) HandlePanic(ctx context.Context, job *rivertype.JobRow, value any, trace string) *river.ErrorHandlerResult {
	if h.noteFailure(job.ID); h.handler == nil {
		return nil
	}
	return h.handler.HandlePanic(ctx, job, value, trace)
}

// outcomeLog takes any debug line about a job for a sign that it has not succeeded. A wrong sign
// only has the next job wait for River's row.
type outcomeLog struct {
	next  slog.Handler
	hooks *outcomeHooks
}

func (l outcomeLog) Enabled(ctx context.Context, level slog.Level) bool {
	return l.next.Enabled(ctx, level) || level == slog.LevelDebug && l.hooks.anyPending()
}

func (l outcomeLog) Handle(ctx context.Context, record slog.Record) error {
	if record.Level == slog.LevelDebug {
		for attr := range record.Attrs {
			if attr.Key == "job_id" && attr.Value.Kind() == slog.KindInt64 {
				l.hooks.noteFailure(attr.Value.Int64())
			}
		}
	}
	if !l.next.Enabled(ctx, record.Level) {
		return nil
	}
	return l.next.Handle(ctx, record)
}

func (l outcomeLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return outcomeLog{l.next.WithAttrs(attrs), l.hooks}
}

func (l outcomeLog) WithGroup(name string) slog.Handler {
	return outcomeLog{l.next.WithGroup(name), l.hooks}
}
