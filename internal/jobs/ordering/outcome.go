package ordering

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// A handler that has returned nil can still fail: in middleware further out, or because the
// job system had given it up. So the job stays first until the job system has the outcome.
//
// It also keeps its lock until then. That shows that its worker lives, and has a second
// delivery wait until it can find the first one's success.

// maxOuterWait is how long the middleware further out may go on before the lock is freed all the
// same. That code might itself be waiting for the lock.
const maxOuterWait = time.Minute

// finish waits for the outcome of a job whose handler has succeeded, frees its lock and
// starts the next job.
func (t *turn) finish() {
	o := t.orderer
	finished := t.awaitOutcome()
	t.stopTouching()
	if !finished {
		t.release()
		o.watch(t.job)
		return
	}
	// The second job is most likely first now, and need not wait for the read that shows so.
	var next Job
	if len(t.front) > 1 {
		next = t.front[1]
		o.signal(next)
	}
	t.release()
	t.handOver(next)
}

// awaitOutcome reports whether the job is finished.
func (t *turn) awaitOutcome() (finished bool) {
	life := t.orderer.life()
	pending, verdict := t.delivery.Verdict, jobdriver.Undecided
	start, limit := time.Now(), maxOuterWait
	for {
		select {
		case verdict = <-pending:
			pending, start, limit = nil, time.Now(), watchTimeout
		case <-time.After(watchBackoff.Pause(start)):
		case <-life.Done():
			select {
			case verdict = <-pending:
				pending = nil
			default:
			}
		}
		if verdict == jobdriver.Rejected {
			return false
		}
		if verdict == jobdriver.Accepted && t.recordSuccess() {
			return true
		}
		finished, known := t.readOutcome(pending == nil)
		if known || life.Err() != nil || time.Since(start) > limit {
			return finished
		}
	}
}

// readOutcome asks the job system. returned says that all the middleware has returned.
func (t *turn) readOutcome(returned bool) (finished, known bool) {
	var job Job
	// Close waits for this, and must not cancel it: the last job before a shutdown has a successor too.
	err := t.orderer.step(context.Background(), func(ctx context.Context) (err error) {
		job, err = t.orderer.sequencer.Refresh(ctx, t.front[0])
		return err
	})
	failed := job.Failures > t.delivery.Failures
	switch {
	case err != nil:
		return false, false
	case job.State == jobdriver.Gone:
		return true, true
	case failed && job.Rescued:
		// The job system took this worker for dead, and will not store its outcome. Only a
		// record of ours keeps the job from running again.
		finished = returned && t.recordSuccess()
		return finished, finished
	default:
		return false, failed || job.State != jobdriver.Running
	}
}

func (t *turn) recordSuccess() bool { return t.orderer.succeed(context.Background(), t.front[0]) }

// succeed records a job's success, and reports whether it could. If not, the next job waits until
// the job system has stored the outcome.
func (o *Orderer) succeed(ctx context.Context, job Job) bool {
	return o.step(ctx, func(ctx context.Context) error { return o.sequencer.Succeed(ctx, job) }) == nil
}
