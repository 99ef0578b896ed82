package asynqlock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
)

// asynq archives a task with no retry left on any error, and so on a put-back too. A server that
// was not configured would count a put-back as a failure. So the middleware saves a copy of such a
// task, has asynq revoke the task, and restores the copy as a task that was put back. After a
// crash, whoever next wakes or reads the task restores it, or else the upkeep of any server.

const (
	// restoreTimeout is how long this process waits for asynq to revoke the task.
	restoreTimeout = 5 * time.Second
	// saveRetry is the pause before a task that could not be saved starts over.
	saveRetry = 250 * time.Millisecond
)

var revokeScript = newScript("message", "copies", "revoke")

// errNotSaved has a delivery start over.
var errNotSaved = errors.New("asynqlock: could not save a copy of the task")

// revoke returns the error with which to end a delivery in place of putBack, which has the task
// come back after delay.
func (m *Middleware) revoke(ctx context.Context, d jobdriver.Delivery, putBack error, delay time.Duration) error {
	saved, err := m.save(ctx, d, putBack, delay)
	if err != nil {
		if ctx.Err() == nil {
			m.log.Warn("could not save a copy of a task, so it waits in its worker", zap.String("job", d.ID), zap.Error(err))
		}
		if !background.Sleep(ctx, saveRetry) {
			return errors.Join(err, ctx.Err())
		}
		return errNotSaved
	}
	if saved == 1 { // otherwise another delivery has finished it
		m.parker.Throttle(ctx, d) // a crash now leaves a copy to restore
		go m.restore(d.Queue, d.ID)
	}
	return fmt.Errorf("%w: %w", putBack, asynq.RevokeTask)
}

// save saves a copy of a task, which replaces any other. It returns 1, or 0 if the task is gone.
func (m *Middleware) save(ctx context.Context, d jobdriver.Delivery, putBack error, delay time.Duration) (int, error) {
	return m.tasks.copies(ctx, d.Queue, "save", d.ID, rand.Text(), putBack.Error(), time.Now().Add(delay).Unix())
}

// restore restores a task as soon as asynq has revoked it.
func (m *Middleware) restore(queue, id string) {
	ctx, cancel := context.WithTimeout(context.Background(), restoreTimeout)
	defer cancel()
	open, stop := background.Until(m.closed)
	defer stop()
	for start, closed := time.Now(), false; !closed && ctx.Err() == nil; {
		closed = !background.Sleep(open, storeBackoff.Pause(start)) // which leaves one more try
		if active, err := m.tasks.copies(ctx, queue, "resolve", id); err == nil && active == 0 {
			return
		}
	}
}

// copies applies a verb of lua/revoke.lua.
func (t tasks) copies(ctx context.Context, queue, verb string, args ...any) (int, error) {
	prefix := queuePrefix(queue)
	return revokeScript.Run(ctx, t.rdb, []string{prefix + "qlock:saved"}, append([]any{prefix, verb}, args...)...).Int()
}
