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
	guard  *joblock.Guard[*asynq.Task]
	parker *core.Parker
	tasks  tasks
	setup  *setup
	log    *zap.Logger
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
	m := &Middleware{guard: guard, tasks: tasks{rdb}, log: locks.Logger()}
	m.setup = &setup{tasks: m.tasks, log: m.log, guessedDatabase: s.Namespace == "" && !bare}
	m.parker, err = locks.NewParker(cmp.Or(s.Namespace, defaultNamespace(rdb)), &waker{tasks: m.tasks, setup: m.setup}, s.Parking...)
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
		d, stored := m.delivery(ctx, task)
		if stored.skipped { // an operator is running it again
			m.writeResult(task, nil)
		}
		out := m.guard.Run(ctx, m.parker, task, d, stored.note.place, func(ctx context.Context) error {
			return next.ProcessTask(ctx, task)
		})
		switch {
		case out.PutBack != nil:
			return note{place: out.Place, lastErr: stored.note.lastErr}.wrap(out.PutBack)
		case out.Skipped():
			result, _ := json.Marshal(skipResult{Lock: joblock.Name(out.Place.Lock)}) // a Name always encodes
			m.writeResult(task, result)
		}
		return out.Err
	})
}

// delivery describes the task that ctx belongs to, and reads what earlier
// deliveries left on it.
func (m *Middleware) delivery(ctx context.Context, task *asynq.Task) (core.Delivery, storedTask) {
	id, served := asynq.GetTaskID(ctx)
	if !served { // called directly, as in a unit test
		return core.Delivery{Queue: "default", ID: rand.Text(), Type: task.Type(), Pinned: true}, storedTask{}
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
	// asynq archives a task with no retry left before it asks IsFailure.
	return core.Delivery{Queue: queue, ID: id, Type: task.Type(), Pinned: retried >= maxRetry || !canPark}, stored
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
