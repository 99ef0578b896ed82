package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/joblookup"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// putBackWait bounds the wait for asynq to store a put-back, which it does as
// soon as the handler returns.
const putBackWait = time.Second

// storeBackoff spaces the looks at a task whose outcome asynq is about to store.
var storeBackoff = background.Backoff{Min: time.Millisecond, Max: time.Second, Growth: 0.5}

type waker struct {
	tasks tasks
	setup *setup
	guard *joblock.Guard[*asynq.Task]
	// firstNamespace is that of a task whose put-back names none.
	firstNamespace string
	sequencer      *sequencer // nil unless the policy is an ordered one
}

var _ jobdriver.Checker = (*waker)(nil)

// Wake implements [jobdriver.Waker].
func (w *waker) Wake(ctx context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	// In a cluster each queue has its own slot, so each needs its own call.
	byQueue := make(map[string][]jobdriver.ParkedJob)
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
	results := make([]jobdriver.WakeResult, len(jobs))
	for i, job := range jobs {
		results[i] = resultOf(verdicts[job.Queue][0])
		verdicts[job.Queue] = verdicts[job.Queue][1:]
	}
	return results, nil
}

func resultOf(verdict string) jobdriver.WakeResult {
	switch verdict {
	case "later":
		return jobdriver.WakeLater
	case "gone", "missing":
		return jobdriver.WakeGone
	default:
		return jobdriver.WakeDone
	}
}

// WillRun implements [jobdriver.Checker].
func (w *waker) WillRun(ctx context.Context, job jobdriver.ParkedJob) (bool, error) {
	start := time.Now()
	for range storeBackoff.Tries(ctx) {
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
	}
	return false, ctx.Err()
}

// Find implements [jobdriver.Finder].
func (w *waker) Find(ctx context.Context, id string) ([]jobdriver.StoredJob, error) {
	return joblookup.Asynq{Redis: w.tasks.rdb}.Find(ctx, id)
}
