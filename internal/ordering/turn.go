package ordering

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/parking"
)

const (
	// maxStay is how long a job waits in its worker for earlier jobs, at the most.
	maxStay = time.Second
	// minPoll is the least pause between such a job's looks at its sequence.
	minPoll = 10 * time.Millisecond
)

// The ways in which a delivery ends without running its job, other than a
// [*parking.PutBackError].
var (
	// ErrSucceeded says that an earlier delivery has succeeded.
	ErrSucceeded = errors.New("qlock: the job has already succeeded")
	// ErrSuperseded says that a later job does the work.
	ErrSuperseded = errors.New("qlock: a later job of the same type waits")
)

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
	delivery Delivery
	// front is the sequence's when the job last started, with the job first. took is how long it ran.
	front []Job
	took  time.Duration
	// release is set if the handler has succeeded, and frees the lock.
	release func()
	// stopTouching undoes touchWithout.
	stopTouching func()
}

// Do calls fn under lock once the job is first.
func (o *Orderer) Do(ctx context.Context, d Delivery, lock Locker, fn func(context.Context) error) error {
	t := &turn{orderer: o, delivery: d, stopTouching: func() {}}
	defer t.followUp() // after a panic too, since the job system treats that as a failure
	for {
		err := t.awaitFirst(ctx)
		if err != nil {
			return err
		}
		again := false
		t.release, err = lock(func(held, leased context.Context) error {
			err := t.run(ctx, func() error {
				t.touchWithout(leased)
				return fn(held)
			})
			again = err == errNotFirst //nolint:errorlint // a nested job's must not count
			return err
		})
		if !again {
			return err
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
		case ctx.Err() != nil:
			return errors.Join(err, context.Cause(ctx))
		}
		if err := t.orderer.config.Parker.Postpone(ctx, t.delivery.Pinned, err); err != nil {
			return err
		}
	}
}

// wait stays in the worker for as long as the job's turn is near and comes nearer.
// An error is the job system's.
func (t *turn) wait(ctx context.Context) (outcome, err error) {
	config := &t.orderer.config
	if err := t.orderer.followRenames(ctx, &t.delivery); err != nil {
		return nil, err
	}
	first, stop := config.Signals.listen(t.orderer.identify(t.delivery.Job).Key())
	defer stop()
	stay := maxStay
	if deadline, ok := ctx.Deadline(); ok {
		stay = min(stay, time.Until(deadline)/4)
	}
	start, hasSlot, swept := time.Now(), false, false
	for best, moved := frontSize, start; ; {
		front, at, err := t.locate(ctx)
		if errors.Is(err, ErrSucceeded) {
			return err, nil
		} else if err != nil {
			return nil, err
		}
		if !swept {
			swept = true
			superseded, changed := t.sweep(ctx, front, false)
			if superseded {
				return ErrSuperseded, nil
			} else if changed {
				continue
			}
		}
		if at == 0 {
			return nil, nil
		} else if at > 0 && at < best {
			best, moved = at, time.Now()
		}
		near := t.isNear(front, at) && time.Since(moved) < 2*config.Lead && time.Since(start) < stay
		if near && !hasSlot && config.Parker.Slots().Take(false) {
			hasSlot = true
			defer config.Parker.Slots().Free()
		}
		if !near || !hasSlot {
			return &parking.PutBackError{Marker: Marker, Delay: Backstop}, nil
		}
		select {
		case <-first:
			return nil, nil
		case <-time.After(max(min(config.Lead, stay), minPoll)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// locate returns the front of the sequence and the job's index in it, or -1 if it
// is further back. A job that has no place takes one.
func (t *turn) locate(ctx context.Context) (front []Job, at int, _ error) {
	o, d, succeeded := t.orderer, &t.delivery, false
	err := o.step(ctx, func(ctx context.Context) (err error) {
		if front, err = o.advance(ctx, d.Lock); err != nil {
			return err
		}
		if at = slices.IndexFunc(front, d.is); at >= 0 && front[at].HaltOnFailure == d.HaltOnFailure {
			return nil
		}
		if succeeded, err = o.config.Sequencer.Join(ctx, d.Job); err != nil || succeeded {
			return err
		}
		front, err = o.advance(ctx, d.Lock)
		if at = slices.IndexFunc(front, d.is); at < 0 && len(front) < frontSize && err == nil {
			return errNoPlace // deferred, it would have nobody to wake it
		}
		return err
	})
	if succeeded {
		return nil, 0, ErrSucceeded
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
	pace := t.orderer.paces.get(t.delivery.Lock)
	return !slices.ContainsFunc(front[:at], sleeps) && time.Duration(at-1)*pace <= 2*t.orderer.config.Lead
}

// run is called under the lock. It calls work only if the job is first.
func (t *turn) run(ctx context.Context, work func() error) error {
	o := t.orderer
	listed, err := o.list(ctx, t.delivery.Lock, nil, frontSize)
	// The job ahead may be completed, and not yet removed.
	at := slices.IndexFunc(listed, func(job Job) bool { return job.State != jobdriver.Gone })
	if err != nil || at < 0 || !t.delivery.is(listed[at]) {
		return errNotFirst
	}
	if superseded, _ := t.sweep(ctx, listed, true); superseded {
		return ErrSuperseded
	}
	t.front = listed[at:]
	if job := t.front[0]; job.LastAttempt || !job.RunBy.IsZero() {
		// A failure to record this costs at most a run too many.
		_ = o.step(ctx, func(ctx context.Context) error { return o.config.Sequencer.Begin(ctx, job) })
	}

	start := time.Now()
	err = o.work(t.front, work)
	t.took = time.Since(start)
	return err
}

// followUp sees to the next job, in the background.
func (t *turn) followUp() {
	if t.release == nil {
		t.stopTouching()
		t.orderer.watch(t.delivery)
		return
	}
	t.orderer.outcomes.Go(t.finish)
}
