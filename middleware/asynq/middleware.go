package asynqlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Middleware runs asynq tasks under locks. It is safe for concurrent use.
type Middleware struct {
	guard     *joblock.Guard[*asynq.Task]
	parker    *core.Parker
	sequencer *sequencer // nil unless the policy is an ordered one
	closed    <-chan struct{}
	tasks     tasks
	setup     *setup
	log       *zap.Logger

	// firstNamespace is the one that the user gave, or the provisional one.
	firstNamespace string
	identified     atomic.Bool // the parker has its final namespace
	queues         sync.Map    // its keys are the queues that this process serves
}

const defaultQueue = "default"

// New returns a middleware that locks each task under the name that key gives.
// rdb must be a client of the Redis that holds asynq's tasks, which need not be
// the one that holds the locks.
//
// New panics on a nil argument or a nonsensical option. The middleware's
// background work ends when locks is closed.
func New(locks *core.Client, rdb redis.UniversalClient, key KeyFunc, opts ...Option) *Middleware {
	m, err := build(locks, rdb, key, opts)
	if err != nil {
		panic(fmt.Errorf("asynqlock: %w", err))
	}
	return m
}

func build(locks *core.Client, rdb redis.UniversalClient, key KeyFunc, opts []Option) (*Middleware, error) {
	var s settings
	if err := joblock.Apply(&s, opts); err != nil {
		return nil, err
	}
	if joblock.IsNil(rdb) {
		return nil, joblock.Invalid("the Redis client is nil")
	}
	guard, err := joblock.NewGuard("asynqlock", locks, key, s.Settings)
	if err != nil {
		return nil, err
	}
	m := &Middleware{guard: guard, tasks: tasks{rdb}, log: locks.Logger(), closed: locks.Done()}
	m.setup = &setup{tasks: m.tasks, log: logging.Misconfigured(m.log, logging.Once)}
	m.firstNamespace = cmp.Or(s.Namespace, provisionalNamespace(rdb))
	m.identified.Store(s.Namespace != "")
	plain := &waker{tasks: m.tasks, setup: m.setup, guard: guard, firstNamespace: m.firstNamespace}
	var system jobdriver.Waker = plain
	if s.Policy.IsOrdered() {
		m.sequencer = &sequencer{waker: plain, spaces: spaces{rdb: rdb, namespace: s.Namespace}}
		system, plain.sequencer = m.sequencer, m.sequencer
	}
	if m.parker, err = locks.NewParker(m.firstNamespace, system, s.Parking...); err != nil {
		return nil, err
	}
	go m.upkeep()
	return m, nil
}

// Wrap returns a handler that runs next under the task's lock. Pass it to
// [asynq.ServeMux.Use], or wrap a single handler with it.
//
// A task that is put back ends with an error that wraps a [*core.PutBack].
// Middleware further out must return that error, or one that wraps it.
func (m *Middleware) Wrap(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if c := configuredOf(ctx); c != nil && c.occupy() {
			defer c.vacate()
		}
		for {
			if err := m.process(ctx, task, next); err != errNotSaved { //nolint:errorlint // it is never wrapped
				return err
			}
		}
	})
}

func (m *Middleware) process(ctx context.Context, task *asynq.Task, next asynq.Handler) error {
	d, stored := m.delivery(ctx, task)
	out := m.guard.Run(ctx, m.parker, task, d, stored.note.place, func(ctx context.Context) error {
		if stored.skipped { // an operator is running it again
			m.writeResult(task, nil)
		}
		return next.ProcessTask(ctx, task)
	})
	switch {
	case out.PutBack != nil:
		err := note{place: out.Place, lastErr: stored.note.lastErr}.wrap(out.PutBack)
		if out.Unplaced != "" {
			m.keepOrder(ctx, d, out.Unplaced, err)
		}
		if d.LastAttempt || !isConfigured(ctx) {
			return m.revoke(ctx, d, err, out.PutBack.Delay)
		}
		m.parker.Throttle(ctx, d)
		return err
	case out.Skipped():
		m.writeResult(task, skippedFor(out.Place.Lock))
	}
	return out.Err
}

// delivery describes the task that ctx belongs to, and reads what earlier
// deliveries left on it.
func (m *Middleware) delivery(ctx context.Context, task *asynq.Task) (jobdriver.Delivery, storedTask) {
	id, served := asynq.GetTaskID(ctx)
	if !served { // called directly, as in a unit test
		d := joblock.Unordered(m.guard.Delivery(defaultQueue, rand.Text(), task.Type()))
		d.Pinned = true
		return d, storedTask{}
	}
	queue, _ := asynq.GetQueueName(ctx)
	m.queues.LoadOrStore(queue, nil)
	m.identify(ctx)
	stored, err := m.tasks.read(ctx, queue, id, true)
	missing := err == nil && stored.state == ""
	if err != nil { // the lock does not depend on it, so the task goes on
		m.log.Warn("could not read a task's last put-back", zap.Error(err))
	} else if ctx.Err() == nil { // a task that has timed out may be gone already
		m.setup.noteDelivery(ctx, queue, !missing)
	}
	stored.note.place.Namespace = cmp.Or(stored.note.place.Namespace, m.firstNamespace)

	d := m.guard.Delivery(queue, id, task.Type())
	retried, _ := asynq.GetRetryCount(ctx)
	maxRetry, _ := asynq.GetMaxRetry(ctx)
	d.LastAttempt = retried >= maxRetry
	if c := configuredOf(ctx); c != nil {
		d.Workers = c.workers
	}
	// Without Configure, only a revocation puts a task back. asynq logs each, so that is kept for
	// the tasks that must not wait in a worker.
	d.Pinned = missing || !isConfigured(ctx) && !d.LastAttempt && m.sequencer == nil
	if m.sequencer != nil {
		d.Sequence, d.Failures, d.Verdict = stored.sequence, retried, verdictOf(ctx)
	}
	if d.Sequence != "" {
		// After a failure the task joins the back of its sequence.
		_ = m.sequencer.adoptDelivered(ctx, task, stored)
	}
	return d, stored
}

// writeResult only logs a failure, since that is no reason to retry the task.
func (m *Middleware) writeResult(task *asynq.Task, result []byte) {
	writer := task.ResultWriter()
	if writer == nil { // the task did not come from a server
		return
	}
	if _, err := writer.Write(result); err != nil {
		m.log.Warn("could not record whether a task was skipped", zap.String("job", writer.TaskID()), zap.Error(err))
	}
}
