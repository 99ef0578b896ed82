package ordering

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/pacing"
	"github.com/queuedlock/qlock/internal/jobs/parking"
)

// minPoll is the least pause between a waiting job's looks at its sequence.
const minPoll = 10 * time.Millisecond

// ErrSkipped ends the delivery of a job whose work a later one does.
var ErrSkipped = errors.New("qlock: a later job of the same type waits")

// errNotFirst sends a job that has got its lock back to wait for its turn.
var errNotFirst = errors.New("qlock: the job is not the first of its sequence")

var errNoPlace = errors.New("qlock: the job is not in the sequence that it has joined")

// A Locker calls work under the job's lock. If that succeeds, the lock stays held until
// release is called. Otherwise release is nil. work gets the handler's context, and one that has
// ended whenever the job has no lease.
type Locker func(work func(ctx, leased context.Context) error) (release func(), _ error)

// turn is one delivery's way through its sequence. It belongs to the delivery's goroutine,
// and after that to the one that follows up on it.
type turn struct {
	orderer  *Orderer
	pacer    pacing.Pacer
	delivery jobdriver.Delivery
	job      Job // as the delivery describes it
	// joined says that this delivery has had the job join its sequence.
	joined bool
	// front is the sequence's when the job last started, with the job first. took is how long it ran.
	front []Job
	took  time.Duration
	// ran says that the handler has run, and that its result counts.
	ran bool
	// release is set if the handler has succeeded, and frees the lock.
	release func()
	// stopTouching undoes touchWithout.
	stopTouching func()
}

// Do calls fn under lock once the job is first. ran says that the error is about that call.
func (o *Orderer) Do(
	ctx context.Context, name string, d jobdriver.Delivery, lock Locker, fn func(context.Context) error,
) (ran bool, _ error) {
	t := &turn{
		orderer: o, pacer: o.parker.Pacer(d.Workers), delivery: d, stopTouching: func() {},
		job: Job{Lock: name, Queue: d.Queue, ID: d.ID, Type: d.Type, Failures: d.Failures, HaltOnFailure: d.HaltOnFailure},
	}
	defer t.followUp() // after a panic too, since the job system treats that as a failure
	for {
		err := t.awaitFirst(ctx)
		if err != nil {
			return false, err
		}
		again := false
		t.release, err = lock(func(held, leased context.Context) error {
			err := t.run(ctx, held, func(held context.Context) error {
				t.touchWithout(leased)
				return fn(held)
			})
			again = err == errNotFirst //nolint:errorlint // a nested job's must not count
			return err
		})
		if !again {
			return t.ran, err
		}
	}
}

// awaitFirst returns nil when the job looks first, and else the delivery's outcome.
func (t *turn) awaitFirst(ctx context.Context) error {
	for {
		outcome, err := t.wait(ctx)
		switch {
		case err == nil:
			return outcome
		case errors.Is(err, jobdriver.ErrSucceeded):
			return err
		case t.delivery.Sequence == "" && !t.joined:
			err = fmt.Errorf("%w: %w", jobdriver.ErrNotJoined, err)
		}
		if ctx.Err() != nil {
			return errors.Join(err, context.Cause(ctx))
		}
		if err := t.orderer.parker.Postpone(ctx, t.delivery.Pinned, err); err != nil {
			return err
		}
	}
}

// wait stays in the worker for as long as the job's turn is near and comes nearer.
// An error is the job system's, or [jobdriver.ErrSucceeded].
func (t *turn) wait(ctx context.Context) (outcome, err error) {
	if t.delivery.Sequence == "" && !t.joined { // nothing slow may come first, since its order is not on record
		if err := t.join(ctx); err != nil {
			return nil, err
		}
	}
	if err := t.followRenames(ctx); err != nil {
		return nil, err
	}
	first, stop := t.orderer.all.listen(parking.Key(t.orderer.identify(t.job)))
	defer stop()
	stay := t.pacer.Stay(ctx)
	start, hasSlot, swept := time.Now(), false, false
	for best, moved := frontSize, start; ; {
		front, at, err := t.locate(ctx)
		if err != nil {
			return nil, err
		}
		if !swept {
			swept = true
			superseded, changed := t.sweep(ctx, front, false)
			if superseded {
				return ErrSkipped, nil
			} else if changed {
				continue
			}
		}
		if at == 0 {
			return nil, nil
		} else if at > 0 && at < best {
			best, moved = at, time.Now()
		}
		// A late job leaves even if a worker is free, since an ordered job that is woken ahead needs its slot.
		near := t.isNear(front, at) && !t.pacer.IsFar(time.Since(moved)) && time.Since(start) < stay
		if near && !hasSlot && t.pacer.StartWait(false) {
			hasSlot = true
			defer t.pacer.EndWait()
		}
		if !near || !hasSlot {
			return &jobdriver.PutBack{Marker: jobdriver.OrderMarker, Delay: jobdriver.DeferDelay}, nil
		}
		select {
		case <-first:
			return nil, nil
		case <-time.After(max(min(t.pacer.Lead, stay), minPoll)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// join has the job take a place, unless it has one or has succeeded.
func (t *turn) join(ctx context.Context) error {
	succeeded := false
	err := t.orderer.step(ctx, func(ctx context.Context) (err error) {
		succeeded, err = t.orderer.sequencer.Join(ctx, t.job)
		return err
	})
	if succeeded {
		return jobdriver.ErrSucceeded
	}
	t.joined = t.joined || err == nil
	return err
}

// locate returns the front of the sequence and the job's index in it, or -1 if it
// is further back. A job that has lost its place takes another.
func (t *turn) locate(ctx context.Context) ([]Job, int, error) {
	front, at, err := t.look(ctx)
	// Only a join shows that a job further back still has its place, or stores another HaltOnFailure.
	inDoubt := err == nil && !t.joined && (at < 0 || front[at].HaltOnFailure != t.job.HaltOnFailure)
	if !inDoubt && !errors.Is(err, errNoPlace) {
		return front, at, err
	}
	if err := t.join(ctx); err != nil {
		return nil, 0, err
	}
	if front, at, err = t.look(ctx); errors.Is(err, errNoPlace) {
		t.orderer.noteFailure(err)
	}
	return front, at, err
}

// look is locate without a join. It fails for a job that has no place, since nobody would wake that if it were deferred.
func (t *turn) look(ctx context.Context) (front []Job, at int, _ error) {
	err := t.orderer.step(ctx, func(ctx context.Context) (err error) {
		front, err = t.orderer.advance(ctx, t.job.Lock)
		return err
	})
	at = slices.IndexFunc(front, isDelivered(t.job))
	if err == nil && at < 0 && len(front) < frontSize {
		err = errNoPlace
	}
	return front, at, err
}

// isNear reports whether the job at an index should be first within moments.
func (t *turn) isNear(front []Job, at int) bool {
	// A crash while it waits costs it an attempt, so it must have one to spare.
	if at < 0 || front[at].LastAttempt || t.delivery.Pinned {
		return false
	}
	sleeps := func(job Job) bool {
		return job.State != jobdriver.Running && job.State != jobdriver.Ready && !isOver(job)
	}
	pace := t.orderer.paces.Get(t.job.Lock)
	// Nothing marks a job that was woken ahead, but if holds are long, that is the next one.
	return !slices.ContainsFunc(front[:at], sleeps) && (at == 1 || t.pacer.IsNear(time.Duration(at)*pace))
}

// run is called under the lock, whose context is held. It calls work only if the job is first.
func (t *turn) run(ctx, held context.Context, work func(context.Context) error) error {
	o := t.orderer
	t.ran = false // a pinned job that has paused comes here again
	listed, err := o.list(ctx, t.job.Lock, nil, frontSize)
	// The job ahead may be completed, and not yet removed.
	at := slices.IndexFunc(listed, func(job Job) bool { return job.State != jobdriver.Gone })
	if err != nil || at < 0 || !isDelivered(t.job)(listed[at]) {
		return errNotFirst
	}
	if superseded, _ := t.sweep(ctx, listed, true); superseded {
		return ErrSkipped
	}
	t.front = listed[at:]
	if job := t.front[0]; job.LastAttempt || !job.RunBy.IsZero() {
		// A failure to record this costs at most a run too many.
		_ = o.step(ctx, func(ctx context.Context) error { return o.sequencer.Begin(ctx, job) })
	}

	held, stop := t.cancelOnceReplaced(held)
	defer stop()
	start := time.Now()
	err = t.work(func() error { return work(held) })
	t.took = time.Since(start)
	if t.ran = !t.gaveWay(held, err); t.ran {
		return err
	}
	if superseded, _ := t.sweep(ctx, nil, true); superseded {
		return ErrSkipped
	}
	return errNotFirst // its successor is gone or out of reach, so it may have to run again
}

// followUp sees to the next job, in the background.
func (t *turn) followUp() {
	if t.release == nil {
		t.stopTouching()
		t.orderer.watch(t.job)
		return
	}
	t.orderer.outcomes.Go(t.finish)
}
