package faults

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

// A task's payload is its lock's name, and its key is its id.

func (w *worker) serveAsynq() (stop func(), _ error) {
	lockOf := func(_ context.Context, task *asynq.Task) (string, error) { return string(task.Payload()), nil }
	waiting := asynqlock.New(w.locks, w.steady, lockOf, asynqlock.WithParking(parking...))
	merging := asynqlock.New(w.locks, w.steady, lockOf, asynqlock.WithParking(parking...), asynqlock.WithPolicy(core.PolicyCoalesce))
	server := asynq.NewServerFromRedisClient(w.steady, waiting.Configure(asynq.Config{
		Concurrency: jobWorkers, LogLevel: asynq.FatalLevel, DelayedTaskCheckInterval: 250 * time.Millisecond,
		Queues:         map[string]int{plainQueue: 1, pausedQueue: 1, mergingQueue: 1},
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 0 },
		ErrorHandler: asynq.ErrorHandlerFunc(func(ctx context.Context, _ *asynq.Task, err error) {
			id, _ := asynq.GetTaskID(ctx)
			w.noteFailure(id, err)
		}),
	}))
	handle := asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error { return w.handle(ctx) })
	return server.Shutdown, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		d, mw := delivery{lock: string(task.Payload())}, waiting
		d.key, _ = asynq.GetTaskID(ctx)
		d.retried, _ = asynq.GetRetryCount(ctx)
		if d.queue, _ = asynq.GetQueueName(ctx); d.queue == mergingQueue {
			mw = merging
		}
		return w.deliver(ctx, d, func(ctx context.Context) error { return mw.Wrap(handle).ProcessTask(ctx, task) })
	}))
}

type asynqSystem struct {
	rdb       *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
	lastID    atomic.Int64
}

func newAsynq(rdb *redis.Client) *asynqSystem {
	return &asynqSystem{rdb: rdb, client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb)}
}

func (*asynqSystem) key(id string) string { return id }

func (a *asynqSystem) enqueue(ctx context.Context, j job) (string, error) {
	id := strconv.FormatInt(a.lastID.Add(1), 10)
	_, err := a.client.EnqueueContext(ctx, asynq.NewTask(j.kind, []byte(j.lock)), asynq.TaskID(id), asynq.Queue(j.queue))
	return id, err
}

func (a *asynqSystem) remove(_ context.Context, j job, keepRecord bool) bool {
	if keepRecord {
		return a.inspector.ArchiveTask(j.queue, j.id) == nil
	}
	return a.inspector.DeleteTask(j.queue, j.id) == nil
}

func (a *asynqSystem) waits(_ context.Context, j job) bool {
	info, err := a.inspector.GetTaskInfo(j.queue, j.id)
	return err == nil && (info.State == asynq.TaskStatePending || asynqlock.RecordOf(info).Parked)
}

func (a *asynqSystem) setPaused(_ context.Context, queue string, paused bool) error {
	if paused {
		return a.inspector.PauseQueue(queue)
	}
	return a.inspector.UnpauseQueue(queue)
}

// expireLeases hurries the recovery of killed workers' tasks, which takes asynq
// minutes unless their leases are old when a server starts. So that no live
// worker's task is hit, it acts only if all n jobs that are left are active.
func (a *asynqSystem) expireLeases(t *testing.T, n int) bool {
	leases := map[string][]string{}
	for _, queue := range []string{plainQueue, pausedQueue, mergingQueue} {
		key := "asynq:{" + queue + "}:lease"
		leases[key] = a.rdb.ZRange(t.Context(), key, 0, -1).Val()
		n -= len(leases[key])
	}
	if n > 0 {
		return false
	}
	for key, ids := range leases {
		for _, id := range ids {
			must(t, a.rdb.ZAddXX(t.Context(), key, redis.Z{Member: id, Score: 1}).Err())
		}
	}
	return true
}
