package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/background"
)

// putBackWait bounds the wait for asynq to store a put-back, which it does as
// soon as the handler returns.
const putBackWait = time.Second

type waker struct {
	tasks tasks
	setup *setup
}

var _ core.Checker = (*waker)(nil)

// Wake implements [core.Waker].
func (w *waker) Wake(ctx context.Context, jobs []core.ParkedJob) ([]core.WakeResult, error) {
	// In a cluster each queue has its own slot, so each needs its own call.
	byQueue := make(map[string][]core.ParkedJob)
	for _, job := range jobs {
		byQueue[job.Queue] = append(byQueue[job.Queue], job)
	}
	verdicts := make(map[string][]string)
	var failures []error
	for queue, jobs := range byQueue {
		var err error
		if verdicts[queue], err = w.tasks.wake(ctx, queue, jobs); slices.Contains(verdicts[queue], "missing") {
			err = w.setup.confirmRedis(ctx, queue)
		}
		if err != nil { // the other queues' tasks are woken all the same
			failures = append(failures, fmt.Errorf("asynqlock: wake tasks of queue %q: %w", queue, err))
		}
	}
	if len(failures) > 0 {
		return nil, errors.Join(failures...)
	}
	results := make([]core.WakeResult, len(jobs))
	for i, job := range jobs {
		results[i] = resultOf(verdicts[job.Queue][0])
		verdicts[job.Queue] = verdicts[job.Queue][1:]
	}
	return results, nil
}

func resultOf(verdict string) core.WakeResult {
	switch verdict {
	case "later":
		return core.WakeLater
	case "gone", "missing":
		return core.WakeGone
	default:
		return core.WakeDone
	}
}

// WillRun implements [core.Checker].
func (w *waker) WillRun(ctx context.Context, job core.ParkedJob) (bool, error) {
	for start := time.Now(); ; {
		task, err := w.tasks.read(ctx, job.Queue, job.ID, false)
		if err != nil {
			return false, err
		}
		// Ids can be used again, so only its note shows that this is the parked task.
		place := task.note.place
		waits := place.Marker != "" && (place.Marker == job.Marker || place.Lock == job.Lock)
		switch {
		case task.state == "":
			return false, w.setup.confirmRedis(ctx, job.Queue)
		case task.expired:
			return false, nil
		case task.state != "active":
			return waits && (task.state == "retry" || task.state == "pending"), nil
		case waits, job.Marker == "":
			return true, nil
		case time.Since(start) >= putBackWait:
			return false, nil
		}
		// It is either another task, or one whose put-back is about to be stored.
		if !background.Sleep(ctx, time.Millisecond+time.Since(start)/2) {
			return false, ctx.Err()
		}
	}
}
