package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

type asynqSystem struct {
	rdb, ours redis.UniversalClient // asynq's, and the middleware's
	client    *asynq.Client
	inspector *asynq.Inspector
	retention time.Duration

	mu     sync.Mutex
	queues map[string]string // by job name
}

// OnRedis returns asynq on the client rdb, with its middlewares on ours, so that a hook can tell
// their commands apart. It keeps no task that is done, which so counts as [Deleted].
func OnRedis(rdb, ours redis.UniversalClient) Exposed { return newAsynq(rdb, ours, 0) }

func openAsynq(addr string) *asynqSystem {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	return newAsynq(rdb, rdb, time.Hour)
}

func newAsynq(rdb, ours redis.UniversalClient, retention time.Duration) *asynqSystem {
	return &asynqSystem{
		rdb: rdb, ours: ours, retention: retention, queues: map[string]string{},
		client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb),
	}
}

func (*asynqSystem) migrate(context.Context) error { return nil }

func (a *asynqSystem) Enqueue(ctx context.Context, jobs ...Job) error {
	for _, job := range jobs {
		if _, err := a.client.EnqueueContext(ctx, a.newTask(job)); err != nil {
			return err
		}
	}
	return nil
}

func (a *asynqSystem) Ordered(_ context.Context, s Server) (Producer, error) {
	return a.Middleware(s).Enqueue, nil
}

func (a *asynqSystem) newTask(job Job) *asynq.Task {
	a.Learn(job, job.Name)
	return asynq.NewTask(job.Kind(), job.encode(), asynq.TaskID(job.Name), asynq.Queue(job.queue()),
		asynq.MaxRetry(job.Retries), asynq.Retention(a.retention), asynq.ProcessIn(job.Delay))
}

func (*asynqSystem) ID(_ context.Context, name string) string { return name }

func (a *asynqSystem) Learn(job Job, _ string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.queues[job.Name] = job.Queue
}

func (a *asynqSystem) queue(name string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return cmp.Or(a.queues[name], DefaultQueue)
}

func asynqConfig(s Server) asynq.Config {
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
		DelayedTaskCheckInterval: s.poll(),
	}
	for _, queue := range s.queues() {
		cfg.Queues[queue] = cmp.Or(s.Weights[queue], 1)
	}
	if s.Brisk {
		cfg.ShutdownTimeout = time.Second
	}
	if s.Failed != nil {
		cfg.ErrorHandler = asynq.ErrorHandlerFunc(func(ctx context.Context, _ *asynq.Task, err error) {
			id, _ := asynq.GetTaskID(ctx)
			s.Failed(id, err)
		})
	}
	return cfg
}

func (a *asynqSystem) Serve(s Server) (func(), error) {
	cfg := asynqConfig(s)
	var handler asynq.Handler = asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		return asynqError(s.Handle(ctx, decode(task.Payload())))
	})
	if s.Inner != nil {
		handler, cfg = s.Inner.asynq.Wrap(handler), s.Inner.asynq.Configure(cfg)
	}
	var own *Middleware
	if s.Locks != nil {
		if own = a.Middleware(s); !s.Unconfigured {
			cfg = own.asynq.Configure(cfg)
		}
	}
	server := asynq.NewServerFromRedisClient(a.rdb, cfg)
	return server.Shutdown, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		d, locked := Delivery{Job: decode(task.Payload())}, handler
		d.Queue, _ = asynq.GetQueueName(ctx)
		d.ID, _ = asynq.GetTaskID(ctx)
		d.Spent, _ = asynq.GetRetryCount(ctx)
		if mw := s.route(d, own); mw != nil {
			locked = mw.asynq.Wrap(handler)
		}
		return asynqError(s.deliver(ctx, d, func(ctx context.Context) error { return locked.ProcessTask(ctx, task) }))
	}))
}

// asynqError puts [ErrGiveUp] in asynq's terms.
func asynqError(err error) error {
	if errors.Is(err, ErrGiveUp) {
		return fmt.Errorf("%s: %w", err.Error(), asynq.SkipRetry)
	}
	return err
}

func (a *asynqSystem) Middleware(s Server) *Middleware {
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
	mw := asynqlock.New(s.Locks, a.ours, key, opts...)
	return &Middleware{asynq: mw, Enqueue: func(ctx context.Context, jobs ...Job) error {
		for _, job := range jobs {
			task, through := a.newTask(job), mw
			if s.Inner != nil {
				if name, _ := s.Key(job); name == "" { // a task is enqueued through only one
					through = s.Inner.asynq
				}
			}
			if _, err := through.Enqueue(ctx, a.client, task); err != nil {
				return err
			}
		}
		return nil
	}}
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
	status := Status{
		State: Ready, Spent: info.Retried, LastError: record.LastErr, Skipped: record.Skipped, Lock: record.Lock,
	}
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

func (a *asynqSystem) Close() { _, _ = a.rdb.Close(), a.ours.Close() }
