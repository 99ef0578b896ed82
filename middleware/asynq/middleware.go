package asynqlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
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
}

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
	_, bare := rdb.(*redis.Client)
	m := &Middleware{guard: guard, tasks: tasks{rdb}, log: locks.Logger(), closed: locks.Done()}
	m.setup = &setup{tasks: m.tasks, log: m.log, guessedDatabase: s.Namespace == "" && !bare}
	plain := &waker{tasks: m.tasks, setup: m.setup}
	var system core.Waker = plain
	if s.Ordered() {
		m.sequencer = &sequencer{waker: plain}
		system = m.sequencer
	}
	m.parker, err = locks.NewParker(cmp.Or(s.Namespace, defaultNamespace(rdb)), system, s.Parking...)
	return m, err
}

// defaultNamespace leaves out the server's address, which the processes of one
// installation may spell differently.
func defaultNamespace(rdb redis.UniversalClient) string {
	db := 0
	if client, ok := rdb.(*redis.Client); ok {
		db = client.Options().DB
	}
	return "asynq:" + strconv.Itoa(db)
}

// Wrap returns a handler that runs next under the task's lock. Pass it to
// [asynq.ServeMux.Use], or wrap a single handler with it.
//
// A task that is put back ends with an error that wraps a [*core.PutBack].
// Middleware further out must return that error, or one that wraps it.
func (m *Middleware) Wrap(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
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
		if out.Deferred() && d.Pinned {
			return m.revoke(ctx, d, err)
		}
		return err
	case out.Skipped():
		result, _ := json.Marshal(skipResult{Lock: joblock.Name(out.Place.Lock)}) // a Name always encodes
		m.writeResult(task, result)
	}
	return out.Err
}

// delivery describes the task that ctx belongs to, and reads what earlier
// deliveries left on it.
func (m *Middleware) delivery(ctx context.Context, task *asynq.Task) (core.Delivery, storedTask) {
	id, served := asynq.GetTaskID(ctx)
	if !served { // called directly, as in a unit test
		d := joblock.Unordered(m.guard.Delivery("default", rand.Text(), task.Type()))
		d.Pinned = true
		return d, storedTask{}
	}
	queue, _ := asynq.GetQueueName(ctx)
	canPark := isConfigured(ctx)
	stored, err := m.tasks.read(ctx, queue, id)
	if err != nil { // the lock does not depend on it, so the task goes on
		m.log.Warn("could not read a task's last put-back", zap.Error(err))
	} else if ctx.Err() == nil { // a task that has timed out may be gone already
		canPark = m.setup.canPark(ctx, queue, stored.state != "")
	}
	retried, _ := asynq.GetRetryCount(ctx)
	maxRetry, _ := asynq.GetMaxRetry(ctx)
	d := m.guard.Delivery(queue, id, task.Type())
	// asynq archives a task with no retry left before it asks IsFailure.
	d.Pinned = retried >= maxRetry || !canPark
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
