package asynqlock

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// taskCheckInterval lets an idle server find a woken task before its turn.
const taskCheckInterval = 50 * time.Millisecond

// configured is what the context of a task has if its server's Config went through Configure.
type configured struct {
	workers *jobdriver.Workers
	failed  atomic.Bool // the delivery has
	busy    atomic.Bool // it counts among workers.Busy
}

// occupy counts the task's worker as busy, and reports false if a middleware further out has done that.
func (c *configured) occupy() bool {
	first := c.busy.CompareAndSwap(false, true)
	if first {
		c.workers.Busy.Add(1)
	}
	return first
}

// vacate undoes occupy, once.
func (c *configured) vacate() {
	if c.busy.CompareAndSwap(true, false) {
		c.workers.Busy.Add(-1)
	}
}

type configuredKey struct{}

// configuredOf returns nil for a server that cannot take a task back.
func configuredOf(ctx context.Context) *configured {
	c, _ := ctx.Value(configuredKey{}).(*configured)
	return c
}

func isConfigured(ctx context.Context) bool { return configuredOf(ctx) != nil }

// verdictOf yields when a task's context ends, which is after asynq has stored its outcome. It
// never accepts a task, since asynq tells no hook that it has given one up at shutdown.
func verdictOf(ctx context.Context) <-chan jobdriver.Verdict {
	verdict := make(chan jobdriver.Verdict, 1)
	context.AfterFunc(ctx, func() {
		if c := configuredOf(ctx); c != nil && c.failed.Load() || errors.Is(ctx.Err(), context.DeadlineExceeded) {
			verdict <- jobdriver.Rejected
		} else {
			verdict <- jobdriver.Undecided
		}
	})
	return verdict
}

// Configure returns cfg with what parking needs:
//
//   - IsFailure, RetryDelayFunc and ErrorHandler treat a put-back as no failure.
//     Yours, or asynq's defaults, still get every other error.
//   - BaseContext is yours, with a value that tells Wrap that it may park.
//   - TaskCheckInterval is 50 ms unless you set it. An idle server then asks
//     Redis for work about 20 times a second for each queue.
//
// It also lets half of cfg.Concurrency wait for locks in their workers, unless
// [core.WithWaitSlots] gave a number. Set your own fields before you call it.
func (m *Middleware) Configure(cfg asynq.Config) asynq.Config {
	workers := cfg.Concurrency
	if workers < 1 {
		workers = runtime.NumCPU() // as asynq does
	}
	m.setup.configured.Store(true)
	for queue := range cfg.Queues {
		m.queues.Store(queue, nil)
	}
	if len(cfg.Queues) == 0 {
		m.queues.Store(defaultQueue, nil)
	}

	if cfg.TaskCheckInterval <= 0 {
		cfg.TaskCheckInterval = taskCheckInterval
	}
	cfg.BaseContext = markContext(cfg.BaseContext, &jobdriver.Workers{Count: workers})
	cfg.IsFailure = excusePutBack(cfg.IsFailure)
	cfg.RetryDelayFunc = delayPutBack(cfg.RetryDelayFunc)
	cfg.ErrorHandler = handleErrors(cfg.ErrorHandler)
	return cfg
}

func markContext(base func() context.Context, workers *jobdriver.Workers) func() context.Context {
	if base == nil {
		base = context.Background
	}
	return func() context.Context {
		return context.WithValue(base(), configuredKey{}, &configured{workers: workers})
	}
}

func excusePutBack(isFailure func(error) bool) func(error) bool {
	if isFailure == nil {
		isFailure = func(err error) bool { return err != nil }
	}
	return func(err error) bool { return asPutBack(err) == nil && isFailure(err) }
}

func delayPutBack(delay asynq.RetryDelayFunc) asynq.RetryDelayFunc {
	if delay == nil {
		delay = asynq.DefaultRetryDelayFunc
	}
	return func(retried int, err error, task *asynq.Task) time.Duration {
		if putBack := asPutBack(err); putBack != nil {
			return putBack.Delay
		}
		return delay(retried, err, task)
	}
}

// handleErrors notes each failure, and passes it on unless it is a put-back.
func handleErrors(handler asynq.ErrorHandler) asynq.ErrorHandler {
	return asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		if c := configuredOf(ctx); c != nil {
			c.failed.Store(true)
			c.vacate() // asynq does not wait for a handler that has timed out
		}
		if handler != nil && asPutBack(err) == nil {
			handler.HandleError(ctx, task, err)
		}
	})
}

func asPutBack(err error) *core.PutBack {
	putBack, _ := errors.AsType[*core.PutBack](err)
	return putBack
}
