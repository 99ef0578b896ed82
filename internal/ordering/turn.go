package ordering

import (
	"context"
	"errors"
	"slices"
	"time"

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
	// ErrSucceeded says that an earlier delivery's success is on record.
	ErrSucceeded = errors.New("qlock: the job has already succeeded")
	// ErrSuperseded says that a later job does the work.
	ErrSuperseded = errors.New("qlock: a later job of the same type waits")
)

// errNotFirst sends a job that has got its lock back to wait for its turn.
var errNotFirst = errors.New("qlock: the job is not the first of its sequence")

var errNoPlace = errors.New("qlock: the job is not in the sequence that it has joined")

// A Locker calls work under the job's lock.
type Locker func(work func(context.Context) error) error

// turn is one delivery's way through its sequence. It belongs to the delivery's goroutine.
type turn struct {
	orderer  *Orderer
	delivery Delivery
	// finished is the job once its success is recorded, and took how long it ran.
	finished *Job
	took     time.Duration
	// next is the key of the job that was second when this one started.
	next string
}

// Do calls fn under lock once the job is first, and records its success.
func (o *Orderer) Do(ctx context.Context, d Delivery, lock Locker, fn func(context.Context) error) error {
	t := &turn{orderer: o, delivery: d}
	defer t.followUp() // after a panic too, since the job system treats that as a failure
	for {
		if err := t.awaitFirst(ctx); err != nil {
			return err
		}
		again := false
		err := lock(func(held context.Context) error {
			err := t.run(ctx, func() error { return fn(held) })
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
	first, stop := config.Signals.listen(t.orderer.identify(t.delivery.Queue, t.delivery.ID).Key())
	defer stop()
	stay := maxStay
	if deadline, ok := ctx.Deadline(); ok {
		stay = min(stay, time.Until(deadline)/4)
	}
	start, hasSlot := time.Now(), false
	for best, moved := frontSize, start; ; {
		front, at, err := t.locate(ctx)
		switch {
		case errors.Is(err, ErrSucceeded):
			return err, nil
		case err != nil:
			return nil, err
		case at == 0 && t.skip(ctx, front, false):
			return ErrSuperseded, nil
		case at == 0:
			return nil, nil
		case at > 0 && at < best:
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
	o, succeeded := t.orderer, false
	err := o.step(ctx, func(ctx context.Context) (err error) {
		if front, err = o.advance(ctx, t.delivery.Lock); err != nil {
			return err
		}
		if at = slices.IndexFunc(front, t.is); at >= 0 && front[at].HaltOnFailure == t.delivery.HaltOnFailure {
			return nil
		}
		if succeeded, err = o.config.Sequencer.Join(ctx, t.delivery); err != nil || succeeded {
			return err
		}
		front, err = o.advance(ctx, t.delivery.Lock)
		if at = slices.IndexFunc(front, t.is); at < 0 && len(front) < frontSize && err == nil {
			return errNoPlace // deferred, it would have nobody to wake it
		}
		return err
	})
	if succeeded {
		return nil, 0, ErrSucceeded
	}
	return front, at, err
}

// is reports whether job is the one that is delivered, and not an earlier one
// whose id it has taken over.
func (t *turn) is(job Job) bool {
	return job.ID == t.delivery.ID && job.Queue == t.delivery.Queue && job.State != Gone
}

// isNear reports whether the job at an index should be first within moments.
func (t *turn) isNear(front []Job, at int) bool {
	// A crash while it waits costs it an attempt, so it must have one to spare.
	if at < 0 || front[at].LastAttempt || t.delivery.Pinned {
		return false
	}
	sleeps := func(job Job) bool { return job.State != Running && job.State != Ready && !job.isOver() }
	pace := t.orderer.paces.get(t.delivery.Lock)
	return !slices.ContainsFunc(front[:at], sleeps) && time.Duration(at-1)*pace <= 2*t.orderer.config.Lead
}

// run is called under the lock. It calls work only if the job is first.
func (t *turn) run(ctx context.Context, work func() error) error {
	o := t.orderer
	var front []Job
	err := o.step(ctx, func(ctx context.Context) (err error) {
		front, err = o.config.Sequencer.List(ctx, t.delivery.Lock, nil, frontSize)
		return err
	})
	if err != nil || len(front) == 0 || !t.is(front[0]) {
		return errNotFirst
	}
	if t.skip(ctx, front, true) {
		return ErrSuperseded
	}

	start := time.Now()
	if err := o.work(front, work); err != nil {
		return err
	}
	t.took = time.Since(start)
	t.succeed(ctx, front[0])
	if len(front) > 1 {
		t.next = o.identify(front[1].Queue, front[1].ID).Key()
	}
	return nil
}

// succeed records the job's success. Should that fail, the next job waits until the
// job system has recorded it instead.
func (t *turn) succeed(ctx context.Context, job Job) {
	record := func(ctx context.Context) error { return t.orderer.config.Sequencer.Succeed(ctx, job) }
	if t.orderer.step(context.WithoutCancel(ctx), record) == nil {
		t.finished = &job
	}
}

// followUp sees to the next job, in the background.
func (t *turn) followUp() {
	o, d := t.orderer, t.delivery
	if t.finished == nil {
		o.watch(d.Lock, o.identify(d.Queue, d.ID))
		return
	}
	// It is most likely first now, and need not wait for the read that shows so.
	o.config.Signals.Deliver(t.next)
	o.config.Session.Tasks().Go(func() { o.handOver(*t.finished, t.took) })
}
