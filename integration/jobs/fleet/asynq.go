package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

type asynqSystem struct {
	rdb       *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector

	mu     sync.Mutex
	queues map[string]string // by job name
}

func openAsynq(addr string) *asynqSystem {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	return &asynqSystem{rdb: rdb, client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb), queues: map[string]string{}}
}

func (a *asynqSystem) Enqueue(ctx context.Context, jobs ...Job) error {
	return a.enqueue(ctx, a.client.EnqueueContext, jobs)
}

func (a *asynqSystem) Ordered(_ context.Context, s Server) (Producer, error) {
	mw := a.middleware(s)
	send := func(ctx context.Context, task *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
		return mw.Enqueue(ctx, a.client, task, opts...)
	}
	return func(ctx context.Context, jobs ...Job) error { return a.enqueue(ctx, send, jobs) }, nil
}

func (a *asynqSystem) enqueue(ctx context.Context, send func(context.Context, *asynq.Task, ...asynq.Option) (*asynq.TaskInfo, error), jobs []Job) error {
	for _, job := range jobs {
		payload, err := json.Marshal(job)
		if err != nil {
			return err
		}
		task := asynq.NewTask(job.Kind(), payload, asynq.TaskID(job.Name), asynq.MaxRetry(job.Retries), asynq.Retention(time.Hour), asynq.ProcessIn(job.Delay))
		a.mu.Lock()
		a.queues[job.Name] = job.Queue
		a.mu.Unlock()
		if _, err := send(ctx, task, asynq.Queue(job.queue())); err != nil {
			return err
		}
	}
	return nil
}

func (a *asynqSystem) queue(name string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.queues[name], DefaultQueue)
}

func (a *asynqSystem) Serve(s Server) (func(), error) {
	cfg := asynq.Config{
		Concurrency: s.Workers,
		Queues:      map[string]int{},
		LogLevel:    asynq.FatalLevel,
		IsFailure:   func(err error) bool { return !errors.Is(err, ErrPostpone) },
		RetryDelayFunc: func(_ int, err error, _ *asynq.Task) time.Duration {
			if errors.Is(err, ErrPostpone) {
				return PostponeDelay
			}
			return s.retryDelay()
		},
	}
	for _, queue := range s.queues() {
		cfg.Queues[queue] = 1
	}
	if s.Brisk {
		cfg.DelayedTaskCheckInterval = briskPoll
		cfg.ShutdownTimeout = time.Second
	}
	var handler asynq.Handler = asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		return s.Handle(ctx, decode(task.Payload()))
	})
	if s.Locks != nil {
		mw := a.middleware(s)
		if handler = mw.Wrap(handler); !s.Unconfigured {
			cfg = mw.Configure(cfg)
		}
	}
	server := asynq.NewServerFromRedisClient(a.rdb, cfg)
	return server.Shutdown, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		s.Delivered(decode(task.Payload()))
		err := s.after(decode(task.Payload()), handler.ProcessTask(ctx, task))
		if errors.Is(err, ErrGiveUp) {
			return errors.Join(err, asynq.SkipRetry)
		}
		return err
	}))
}

func (a *asynqSystem) middleware(s Server) *asynqlock.Middleware {
	key := asynqlock.PayloadField("", "key")
	if s.Key != nil {
		key = func(_ context.Context, task *asynq.Task) (string, error) { return s.Key(decode(task.Payload())) }
	}
	opts := []asynqlock.Option{
		asynqlock.WithLock(s.Lock...), asynqlock.WithPolicy(s.Policy), asynqlock.WithParking(s.Parking...),
		asynqlock.WithLockFunc(func(_ context.Context, task *asynq.Task) ([]core.Option, error) {
			return s.lockOptions(decode(task.Payload())), nil
		}),
	}
	for _, also := range s.Also {
		key := func(_ context.Context, task *asynq.Task) (string, error) {
			return also.Key(decode(task.Payload())), nil
		}
		opts = append(opts, asynqlock.WithAlso(key, also.Lock...))
	}
	if s.Halt {
		opts = append(opts, asynqlock.WithHaltOnFailure())
	}
	if s.MaxDelay != 0 {
		opts = append(opts, asynqlock.WithMaxDelay(s.MaxDelay))
	}
	if s.Namespace != "" {
		opts = append(opts, asynqlock.WithNamespace(s.Namespace))
	}
	return asynqlock.New(s.Locks, a.rdb, key, opts...)
}

// decode reads what Enqueue wrote.
func decode(payload []byte) (job Job) {
	if err := json.Unmarshal(payload, &job); err != nil {
		panic(err)
	}
	return job
}

func (a *asynqSystem) Status(_ context.Context, name string) (Status, error) {
	info, err := a.inspector.GetTaskInfo(a.queue(name), name)
	if errors.Is(err, asynq.ErrTaskNotFound) || errors.Is(err, asynq.ErrQueueNotFound) {
		return Status{State: Deleted}, nil
	}
	if err != nil {
		return Status{}, err
	}
	record := asynqlock.RecordOf(info)
	status := Status{State: Ready, Spent: info.Retried, LastError: record.LastErr, Skipped: record.Skipped, Lock: record.Lock}
	switch info.State {
	case asynq.TaskStateActive:
		status.State = Running
	case asynq.TaskStateCompleted:
		status.State = Done
	case asynq.TaskStateArchived:
		status.State = Dead
	case asynq.TaskStateRetry:
		status.State = Retrying
		if record.Parked {
			status.State = Parked
		}
	case asynq.TaskStateScheduled:
		if time.Until(info.NextProcessAt) > 12*time.Hour { // no test's own delay is as long
			status.State = Parked
		}
	default:
	}
	return status, nil
}

func (a *asynqSystem) Delete(_ context.Context, name string) error {
	return a.inspector.DeleteTask(a.queue(name), name)
}

func (a *asynqSystem) Retry(_ context.Context, name string) error {
	return a.inspector.RunTask(a.queue(name), name)
}

func (a *asynqSystem) Cancel(_ context.Context, name string) error {
	return a.inspector.ArchiveTask(a.queue(name), name)
}

func (a *asynqSystem) Pause(_ context.Context, queue string) error {
	return a.inspector.PauseQueue(queue)
}

func (a *asynqSystem) Resume(_ context.Context, queue string) error {
	return a.inspector.UnpauseQueue(queue)
}

func (a *asynqSystem) DeleteQueue(_ context.Context, queue string) error {
	return a.inspector.DeleteQueue(queue, true)
}

func (a *asynqSystem) Close() { _ = a.rdb.Close() }
