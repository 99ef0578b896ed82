package asynqlock

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Middleware runs asynq tasks under locks. It is safe for concurrent use.
type Middleware struct {
	guard  *joblock.Guard[*asynq.Task]
	parker *core.Parker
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
	waker := &waker{rdb: rdb, log: locks.Logger()}
	parker, err := locks.NewParker(cmp.Or(s.Namespace, defaultNamespace(rdb)), waker, s.Parking...)
	if err != nil {
		return nil, err
	}
	return &Middleware{guard: guard, parker: parker}, nil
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
		out := m.guard.Run(ctx, m.parker, task, delivery(ctx), func(ctx context.Context) error {
			return next.ProcessTask(ctx, task)
		})
		if out.PutBack != nil {
			return fmt.Errorf("%s: %w", putBackTag(out.PutBack.Marker), out.PutBack)
		}
		return out.Err
	})
}

// delivery describes the task that ctx belongs to.
func delivery(ctx context.Context) core.Delivery {
	id, served := asynq.GetTaskID(ctx)
	if !served { // called directly, as in a unit test
		return core.Delivery{Queue: "default", ID: rand.Text(), Pinned: true}
	}
	queue, _ := asynq.GetQueueName(ctx)
	retried, _ := asynq.GetRetryCount(ctx)
	maxRetry, _ := asynq.GetMaxRetry(ctx)
	// asynq archives a task with no retry left before it asks IsFailure.
	return core.Delivery{Queue: queue, ID: id, Pinned: retried >= maxRetry || !isConfigured(ctx)}
}
