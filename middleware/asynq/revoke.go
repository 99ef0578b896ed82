package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/background"
)

// A task with no retry left is deferred when it is enqueued, and so is rarely
// delivered before its turn. But it can be: it may not have come through Enqueue, or an
// operator may run it. A put-back would have asynq archive it. So the middleware saves
// a copy, has asynq revoke the task, and restores the copy as a deferred task. After a
// crash, whoever next reads that part of the sequence restores it.

const (
	// restoreTimeout is how long this process waits for asynq to revoke the task.
	restoreTimeout = 5 * time.Second
	// saveRetry is the pause before a task that could not be saved starts over.
	saveRetry = 250 * time.Millisecond
)

// errNotSaved has a delivery start over.
var errNotSaved = errors.New("asynqlock: could not save a copy of the task")

// revoke returns the error with which to end a pinned delivery that is deferred.
func (m *Middleware) revoke(ctx context.Context, d core.Delivery, putBack error) error {
	jobs := []core.OrderedJob{{Queue: d.Queue, ID: d.ID}}
	tickets, err := m.sequencer.each(ctx, "save", jobs)
	if err != nil && ctx.Err() == nil {
		m.log.Warn("could not save a copy of a task, so it waits in its worker", zap.String("job", d.ID), zap.Error(err))
	}
	if err != nil || tickets[0] == "" {
		if !background.Sleep(ctx, saveRetry) {
			return errors.Join(err, ctx.Err())
		}
		return errNotSaved
	}
	jobs[0].Ticket = tickets[0]
	go m.restore(jobs)
	return fmt.Errorf("%w: %w", putBack, asynq.RevokeTask)
}

// restore examines a task, which restores it, until it no longer runs.
func (m *Middleware) restore(jobs []core.OrderedJob) {
	ctx, cancel := context.WithTimeout(context.Background(), restoreTimeout)
	defer cancel()
	for pause, closed := time.Millisecond, false; !closed && ctx.Err() == nil; pause *= 2 {
		select {
		case <-time.After(pause):
		case <-m.closed:
			closed = true
		}
		if m.sequencer.examine(ctx, jobs) == nil && jobs[0].State != core.JobRunning {
			return
		}
	}
}
