package faults

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

// The producers and workers on asynq. A task's id is its job's key.

// taken is the id and the queue of a task that no server runs, to be duplicated.
const taken = "taken"

// commandHook is a go-redis hook around single commands.
type commandHook func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error

func (commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h(ctx, cmd, next) }
}

func jobOf(task *asynq.Task) (j orderedJob) {
	_ = json.Unmarshal(task.Payload(), &j) // a producer encoded it
	return j
}

func (p *orderProcess) runAsynq(ctx context.Context) error {
	// With a client each, a hook sees either asynq's commands or the middleware's.
	asynqs, ours := p.dialSteady(), p.dialSteady()
	defer asynqs.Close()
	defer ours.Close()
	// This runs first, since its wakes need the client.
	defer p.locks.Close()
	ours.AddHook(commandHook(p.interruptEnqueue))
	middleware := func(latest bool, opts ...asynqlock.Option) *asynqlock.Middleware {
		key := func(_ context.Context, task *asynq.Task) (string, error) { return jobOf(task).keyFor(latest), nil }
		return asynqlock.New(p.locks, ours, key, append(opts, asynqlock.WithParking(orderParking...))...)
	}
	ordered := middleware(false, asynqlock.WithPolicy(core.PolicyOrdered))
	latest := middleware(true, asynqlock.WithPolicy(core.PolicyLatest), asynqlock.WithMaxDelay(maxDelay))
	if p.Producer {
		return p.produce(ctx, enqueueTask(ordered, latest, asynq.NewClientFromRedisClient(asynqs)))
	}
	return p.serveTasks(ctx, ordered, latest, asynqs)
}

type enqueuingKey struct{}

func enqueueTask(ordered, latest *asynqlock.Middleware, client *asynq.Client) enqueueFunc {
	return func(ctx context.Context, j orderedJob) (_ string, err error) {
		payload, _ := json.Marshal(j) // it has only strings and booleans
		task, opts := asynq.NewTask("ordered", payload), []asynq.Option{asynq.Queue(j.Queue), asynq.TaskID(j.Key)}
		if j.OneTry {
			opts = append(opts, asynq.MaxRetry(0))
		}
		if j.Plan == rollsBack {
			opts = append(opts, asynq.Queue(taken), asynq.TaskID(taken))
		}
		if j.Bare {
			_, err = client.EnqueueContext(ctx, task, opts...)
		} else {
			mw := map[bool]*asynqlock.Middleware{false: ordered, true: latest}[j.Latest]
			_, err = mw.Enqueue(context.WithValue(ctx, enqueuingKey{}, j.Key), client, task, opts...)
		}
		if errors.Is(err, asynq.ErrTaskIDConflict) {
			err = errRolledBack
		}
		return j.Key, err
	}
}

// interruptEnqueue dies before a step that follows asynq's own. It lets some pass,
// since a cluster needs several.
func (p *orderProcess) interruptEnqueue(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
	if key, ok := ctx.Value(enqueuingKey{}).(string); ok && rand.N(3) == 0 && p.springs(killMidEnqueue) {
		p.note(jobStored, key)
		p.die(killMidEnqueue, key)
	}
	return next(ctx, cmd)
}

func (p *orderProcess) serveTasks(ctx context.Context, ordered, latest *asynqlock.Middleware, rdb *redis.Client) error {
	var doomed atomic.Value // the id of the task whose revocation is this process's last act
	rdb.AddHook(commandHook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		id, err := doomed.Load(), next(ctx, cmd)
		if id != nil && err == nil && slices.Contains(cmd.Args(), id) {
			p.die(killAfterRevoke, id.(string))
		}
		return err
	}))
	server := asynq.NewServerFromRedisClient(rdb, ordered.Configure(latest.Configure(asynq.Config{
		Concurrency: orderConcurrency, LogLevel: asynq.FatalLevel, DelayedTaskCheckInterval: 2 * retryDelay,
		Queues:         map[string]int{orderQueues[0]: 3, orderQueues[1]: 1},
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return retryDelay },
		IsFailure:      func(err error) bool { return !errors.Is(err, errSnoozes) },
	})))
	locked := ordered.Wrap(latest.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		err := p.handle(ctx)
		if errors.Is(err, errGivesUp) {
			return asynq.SkipRetry
		}
		return err
	})))
	err := server.Start(asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		j := jobOf(task)
		err := p.deliver(ctx, j, func(ctx context.Context) error { return locked.ProcessTask(ctx, task) })
		if errors.Is(err, asynq.RevokeTask) {
			if p.note(jobRevoked, j.Key); p.springs(killAfterRevoke) {
				doomed.Store(j.Key)
			}
		}
		return err
	}))
	if err != nil {
		return err
	}
	defer server.Shutdown()
	p.note(processReady, "")
	<-ctx.Done()
	return nil
}
