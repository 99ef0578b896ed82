package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

const queue = "default"

type asynqSystem struct {
	rdb       *redis.Client
	client    *asynq.Client
	inspector *asynq.Inspector
}

func openAsynq(addr string) *asynqSystem {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	return &asynqSystem{rdb: rdb, client: asynq.NewClientFromRedisClient(rdb), inspector: asynq.NewInspectorFromRedisClient(rdb)}
}

func (a *asynqSystem) Enqueue(ctx context.Context, jobs ...Job) error {
	for _, job := range jobs {
		payload, err := json.Marshal(job)
		if err != nil {
			return err
		}
		task := asynq.NewTask(job.Kind(), payload, asynq.TaskID(job.Name), asynq.MaxRetry(job.Retries), asynq.Retention(time.Hour))
		if _, err := a.client.EnqueueContext(ctx, task); err != nil {
			return err
		}
	}
	return nil
}

func (a *asynqSystem) Serve(s Server) (func(), error) {
	cfg := asynq.Config{
		Concurrency: s.Workers,
		LogLevel:    asynq.FatalLevel,
		IsFailure:   func(err error) bool { return !errors.Is(err, ErrPostpone) },
		RetryDelayFunc: func(_ int, err error, _ *asynq.Task) time.Duration {
			if errors.Is(err, ErrPostpone) {
				return PostponeDelay
			}
			return RetryDelay
		},
	}
	if s.Brisk {
		cfg.DelayedTaskCheckInterval = briskPoll
		cfg.ShutdownTimeout = time.Second
	}
	var handler asynq.Handler = asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		return s.Handle(ctx, decode(task.Payload()))
	})
	if s.Locks != nil {
		mw := asynqlock.New(s.Locks, a.rdb, asynqlock.PayloadField("", "key"),
			asynqlock.WithLock(s.Lock...), asynqlock.WithPolicy(s.Policy), asynqlock.WithParking(s.Parking...),
			asynqlock.WithLockFunc(func(_ context.Context, task *asynq.Task) ([]core.Option, error) {
				return s.lockOptions(decode(task.Payload())), nil
			}))
		cfg, handler = mw.Configure(cfg), mw.Wrap(handler)
	}
	server := asynq.NewServerFromRedisClient(a.rdb, cfg)
	return server.Shutdown, server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		s.Delivered(decode(task.Payload()))
		return handler.ProcessTask(ctx, task)
	}))
}

// decode reads what Enqueue wrote.
func decode(payload []byte) (job Job) {
	if err := json.Unmarshal(payload, &job); err != nil {
		panic(err)
	}
	return job
}

func (a *asynqSystem) Status(_ context.Context, name string) (Status, error) {
	info, err := a.inspector.GetTaskInfo(queue, name)
	if errors.Is(err, asynq.ErrTaskNotFound) {
		return Status{State: Deleted}, nil
	}
	if err != nil {
		return Status{}, err
	}
	status := Status{State: Ready, Spent: info.Retried, LastError: info.LastErr}
	switch info.State {
	case asynq.TaskStateActive:
		status.State = Running
	case asynq.TaskStateCompleted:
		status.State = Done
	case asynq.TaskStateArchived:
		status.State = Dead
	case asynq.TaskStateRetry:
		status.State = Retrying
		if strings.HasPrefix(info.LastErr, "asynqlock[") {
			status.State = Parked
		}
	default:
	}
	return status, nil
}

func (a *asynqSystem) Delete(_ context.Context, name string) error {
	return a.inspector.DeleteTask(queue, name)
}

func (a *asynqSystem) Cancel(_ context.Context, name string) error {
	return a.inspector.ArchiveTask(queue, name)
}

func (a *asynqSystem) Close() { _ = a.rdb.Close() }
