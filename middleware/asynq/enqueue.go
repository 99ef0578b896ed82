package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// joinTimeout bounds the step that follows an enqueue, which the caller's context
// must not cut off.
const joinTimeout = 10 * time.Second

// asynq merges the tasks of a group into a new one, which has no place in the order.
var errGroup = fmt.Errorf("asynqlock: %w", joblock.Invalid("an ordered task cannot have a Group"))

// Enqueue is client.EnqueueContext. Under an ordered policy
// it also gives the task its place behind those of its lock's name, so the key
// function must need no more than the task's type and payload. The process need not
// run a server, and the locks' store need not be up.
//
// Every option keeps its meaning but [asynq.Group], which is refused. If Redis fails
// after it has taken the task, both results are set: the task will run, but takes its
// place only when it is delivered.
func (m *Middleware) Enqueue(ctx context.Context, client *asynq.Client, task *asynq.Task, opts ...asynq.Option) (*asynq.TaskInfo, error) {
	if client == nil {
		return nil, fmt.Errorf("asynqlock: %w", joblock.Invalid("the asynq client is nil"))
	}
	if m.sequencer == nil || task == nil { // asynq refuses a nil task
		return client.EnqueueContext(ctx, task, opts...)
	}
	name, err := m.guard.Name(ctx, task)
	switch {
	case err != nil:
		return nil, err
	case name != "" && slices.ContainsFunc(opts, func(opt asynq.Option) bool { return opt != nil && opt.Type() == asynq.GroupOpt }):
		return nil, errGroup
	}
	// A task hides the options that it was made with. Enqueued unchanged, it keeps them.
	info, err := client.EnqueueContext(ctx, task, opts...)
	switch {
	case err != nil || name == "":
		return info, err
	case info.Group != "":
		if err := asynq.NewInspectorFromRedisClient(m.tasks.rdb).DeleteTask(info.Queue, info.ID); err != nil {
			return info, errors.Join(errGroup, err)
		}
		return nil, errGroup
	}
	if err := m.place(ctx, name, info); err != nil {
		return info, fmt.Errorf("asynqlock: task %q is enqueued, but has no place in the order yet: %w", info.ID, err)
	}
	return info, nil
}

// place puts a task that was just enqueued into its sequence.
func (m *Middleware) place(ctx context.Context, name string, info *asynq.TaskInfo) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), joinTimeout)
	defer cancel()
	d := m.guard.Delivery(info.Queue, info.ID, info.Type)
	reply, err := m.sequencer.join(ctx, joining{
		OrderedJob: jobdriver.OrderedJob{
			Lock: name, Queue: d.Queue, ID: d.ID, Type: d.Type, HaltOnFailure: d.HaltOnFailure,
			Due: info.NextProcessAt, Delay: max(time.Until(info.NextProcessAt), 0),
		},
		digest: digestOf(asynq.NewTask(info.Type, info.Payload)),
		// It is a task's delivery that has the earlier ones skipped.
		defers: !d.Policy.Supersedes(),
	})
	if err != nil {
		return err
	}
	return m.setup.checkEnqueued(ctx, info.Queue, reply != joinMissing)
}

// ReleaseOrdered wakes every task of its namespace that waits for earlier ones, and returns their
// number. They then run in no order. Call it, on a middleware with an ordered policy,
// after you have turned that policy off in every process.
func (m *Middleware) ReleaseOrdered(ctx context.Context) (int, error) {
	m.identify(ctx)
	return m.parker.ReleaseOrdered(ctx)
}
