package faults

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testserver"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

const (
	// finished maps each task that has run to the retries that it had spent.
	finished = "finished"
	// failed maps each task that failed in a live worker to its error.
	failed = "failed"
	// leases is where asynq keeps until when each running task is its worker's.
	leases = "asynq:{default}:lease"
	// Each of jobLocks gets a burst of tasks whenever few are left.
	jobLocks, burst = 2, 12
	jobWorkers      = 2
	backstop        = 4 * time.Second
)

func (w *worker) serveJobs() (*asynq.Server, error) {
	lockOf := func(_ context.Context, task *asynq.Task) (string, error) { return string(task.Payload()), nil }
	mw := asynqlock.New(w.locks, w.steady, lockOf, asynqlock.WithParking(core.WithBackstop(backstop), core.WithGrace(liveness/2)))
	server := asynq.NewServerFromRedisClient(w.steady, mw.Configure(asynq.Config{
		Concurrency: jobWorkers, LogLevel: asynq.FatalLevel, DelayedTaskCheckInterval: 250 * time.Millisecond,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return 0 },
		ErrorHandler: asynq.ErrorHandlerFunc(func(ctx context.Context, _ *asynq.Task, err error) {
			id, _ := asynq.GetTaskID(ctx)
			w.steady.HSet(context.Background(), failed, id, err.Error())
		}),
	}))
	locked := mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		t := ctx.Value(deliveryKey{}).(*tenancy)
		lease, _ := core.FromContext(ctx)
		t.occupy(lease, func(t *tenancy) { t.stay(30 * time.Millisecond) })
		w.report(report{Hold: &t.hold})
		id, _ := asynq.GetTaskID(ctx)
		retried, _ := asynq.GetRetryCount(ctx)
		return w.steady.HSet(context.Background(), finished, id, retried).Err()
	}))
	return server, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		t := &tenancy{hold: hold{Worker: w.Worker, Lock: string(task.Payload()), Weight: 1, Called: now()}, pulse: &w.pulse}
		return locked.ProcessTask(context.WithValue(ctx, deliveryKey{}, t), task)
	}))
}

type deliveryKey struct{}

// feedJobs keeps lines of tasks on the job locks until ctx ends, and returns how
// many it enqueued.
func feedJobs(ctx context.Context, t *testing.T, steady *redis.Client) (n int) {
	client := asynq.NewClientFromRedisClient(steady)
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		// Tasks that a fault has stranded must not stop the supply.
		if left := n - int(steady.HLen(t.Context(), finished).Val()); left > 4*burst+n/100 {
			continue
		}
		for i := range jobLocks * burst {
			task := asynq.NewTask("job", []byte("job:"+strconv.Itoa(i%jobLocks)), asynq.TaskID(strconv.Itoa(n)))
			if _, err := client.Enqueue(task); err != nil {
				t.Error(err)
				return n
			}
			n++
		}
	}
	return n
}

// awaitJobs checks that all n tasks run, and that waiting costs them no retry.
func (r *run) awaitJobs(n int) {
	t, ctx, steady := r.t, r.t.Context(), r.steady
	inspector := asynq.NewInspectorFromRedisClient(steady)
	left, since := 0, time.Now()
	testserver.Eventually(t, "job completion: every task runs", func() bool {
		if now := n - int(steady.HLen(ctx, finished).Val()); now != left {
			left, since = now, time.Now()
		}
		if left == 0 || time.Since(since) < 2*liveness {
			return left == 0
		}
		// asynq takes minutes to recover the tasks of a killed worker, unless their
		// leases are old when a server starts.
		since = time.Now()
		if info, err := inspector.GetQueueInfo("default"); err == nil && info.Active >= left {
			for _, id := range steady.ZRange(ctx, leases, 0, -1).Val() {
				must(t, steady.ZAddXX(ctx, leases, redis.Z{Member: id, Score: 1}).Err())
			}
			r.restart(r.workers[len(r.workers)-1])
		}
		return false
	})
	for id, err := range steady.HGetAll(ctx, failed).Val() {
		t.Errorf("job retries: task %s failed: %s", id, err)
	}
	// asynq charges a retry when it recovers the task of a killed worker.
	spent, kills := 0, r.tally["SIGKILL"]
	for _, retried := range steady.HVals(ctx, finished).Val() {
		retries, _ := strconv.Atoi(retried)
		spent += retries
	}
	if spent > jobWorkers*kills {
		t.Errorf("job retries: %d were spent, but only %d workers were killed", spent, kills)
	}
	t.Logf("%d tasks ran, and spent %d retries for %d killed workers", n, spent, kills)
}
