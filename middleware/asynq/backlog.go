package asynqlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

var backlogScript = newScript("message", "copies", "backlog")

var _ jobdriver.Backlog[core.Option] = (*waker)(nil)

// QueueName returns the queue of the task on which a function of [WithLockFunc] is called with ctx. Unlike
// [asynq.GetQueueName], it also knows that of a task that is not being delivered, so a burst can be parked early.
func QueueName(ctx context.Context) string {
	queue, foreseen := joblock.ForeseenQueue(ctx)
	if !foreseen {
		queue, _ = asynq.GetQueueName(ctx)
	}
	return queue
}

// queuedTask is a task as lua/backlog.lua has read it.
type queuedTask struct {
	joblock.Queued
	task         *asynq.Task
	pendingSince string
	length       int // of its message
	note         note
}

// Foreseen is for [joblock.Joinable].
func (t queuedTask) Foreseen() joblock.Queued { return t.Queued }

func (t tasks) backlog(ctx context.Context, queue string, args ...any) ([]string, error) {
	prefix := queuePrefix(queue)
	keys := []string{prefix + "pending", prefix + "active", prefix + "retry", prefix + "scheduled"}
	reply, err := backlogScript.Run(ctx, t.rdb, keys, append([]any{prefix}, args...)...).StringSlice()
	if err != nil {
		return nil, fmt.Errorf("asynqlock: look ahead in queue %q: %w", queue, err)
	}
	return reply, nil
}

// peek takes a verb of lua/backlog.lua that reads tasks, and its argument.
func (w *waker) peek(ctx context.Context, queue string, args ...any) (found []queuedTask, more bool, _ error) {
	reply, err := w.tasks.backlog(ctx, queue, args...)
	if err != nil {
		return nil, false, err
	}
	start := time.Now()
	for fields := range slices.Chunk(reply[1:], 3) {
		if time.Since(start) > joblock.ForeseeTime {
			return found, true, nil
		}
		msg := parseMessage([]byte(fields[0]))
		task := queuedTask{task: msg.task, pendingSince: fields[1], length: len(fields[0]), note: parseNote(msg.lastErr)}
		task.Delivery = w.guard.Delivery(queue, msg.id, msg.task.Type())
		task.LastAttempt, task.Sequence = msg.lastAttempt, fields[2]
		if left := task.note.place; !msg.expired {
			left.Namespace = cmp.Or(left.Namespace, w.firstNamespace)
			task.Queued, task.note.place.Depth = w.guard.Foresee(ctx, msg.task, task.Delivery, left)
		}
		task.Running = task.pendingSince == ""
		found = append(found, task)
	}
	return found, reply[0] != "", nil
}

// Peek implements [jobdriver.Backlog].
func (w *waker) Peek(ctx context.Context, queue string, n int) (jobdriver.Page[core.Option], error) {
	found, more, err := w.peek(ctx, queue, "front", n)
	page := jobdriver.Page[core.Option]{More: more}
	for _, task := range found {
		page.Jobs = append(page.Jobs, task.Queued)
	}
	page.PutBack = func(ctx context.Context, backs []*core.PutBack) ([]bool, error) {
		done := make([]bool, len(found))
		if err := w.deferAll(ctx, found, backs, done); err != nil {
			return nil, err
		}
		return done, w.parkAll(ctx, found, backs, done)
	}
	return page, err
}

// parkAll sets done for the tasks that it parks.
func (w *waker) parkAll(ctx context.Context, found []queuedTask, backs []*core.PutBack, done []bool) error {
	args, indexes := []any{"park"}, []int(nil)
	for i, back := range backs {
		if back == nil || back.Marker == jobdriver.OrderMarker {
			continue
		}
		task := found[i]
		task.note.place = joblock.Place{Namespace: back.Namespace, Lock: back.Lock, Marker: back.Marker, Depth: task.note.place.Depth}
		text := task.note.wrap(back).Error()
		args = append(args, task.ID, task.pendingSince, task.length, withError(text), time.Now().Add(back.Delay).Unix())
		indexes = append(indexes, i)
	}
	if len(indexes) == 0 {
		return nil
	}
	reply, err := w.tasks.backlog(ctx, found[0].Queue, args...)
	for i, parked := range reply {
		done[indexes[i]] = parked != ""
	}
	return err
}

// deferAll sets done for the tasks that it defers.
func (w *waker) deferAll(ctx context.Context, found []queuedTask, backs []*core.PutBack, done []bool) error {
	searched := map[string]bool{}
	for i, back := range backs {
		if back == nil || back.Marker != jobdriver.OrderMarker {
			continue
		}
		reply, err := w.sequencer.joinPeeked(ctx, found[i], !found[i].Running, searched)
		if err != nil {
			return err
		}
		done[i] = reply == joinBehind && !found[i].Running
	}
	return nil
}
