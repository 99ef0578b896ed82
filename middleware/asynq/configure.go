package asynqlock

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
)

// taskCheckInterval lets an idle server find a woken task before its turn.
const taskCheckInterval = 50 * time.Millisecond

// configuredKey marks the contexts of a server that can take a task back.
type configuredKey struct{}

func isConfigured(ctx context.Context) bool { return ctx.Value(configuredKey{}) != nil }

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
	m.parker.SetWaitSlots(workers / 2)
	m.setup.configured.Store(true)

	if cfg.TaskCheckInterval <= 0 {
		cfg.TaskCheckInterval = taskCheckInterval
	}
	cfg.BaseContext = markContext(cfg.BaseContext)
	cfg.IsFailure = excusePutBack(cfg.IsFailure)
	cfg.RetryDelayFunc = delayPutBack(cfg.RetryDelayFunc)
	cfg.ErrorHandler = hidePutBack(cfg.ErrorHandler)
	return cfg
}

func markContext(base func() context.Context) func() context.Context {
	if base == nil {
		base = context.Background
	}
	return func() context.Context { return context.WithValue(base(), configuredKey{}, true) }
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

func hidePutBack(handler asynq.ErrorHandler) asynq.ErrorHandler {
	if handler == nil {
		return nil
	}
	return asynq.ErrorHandlerFunc(func(ctx context.Context, task *asynq.Task, err error) {
		if asPutBack(err) == nil {
			handler.HandleError(ctx, task, err)
		}
	})
}

func asPutBack(err error) *core.PutBack {
	putBack, _ := errors.AsType[*core.PutBack](err)
	return putBack
}
