package core

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// cancelPatience is how long a cancelled waiter stays to learn who holds the lock.
	cancelPatience = 50 * time.Millisecond
	// minSilence keeps a short WithWait from taking a slow reply for an outage.
	minSilence = time.Second
)

// waiter is one call's way to one lock. It runs on the caller's goroutine, and
// uses a new claim whenever it has to join the line again.
type waiter struct {
	trace
	options *options
	name    string
	ttl     time.Duration
	start   time.Time // of the wait that WithWait bounds
	seat    *seat     // for a job

	id       string           // of the latest claim
	inLine   bool             // it has had a place
	queued   bool             // EventQueued was raised
	timeout  <-chan time.Time // fires when it must give up or park
	earlier  time.Duration    // a job's time in line before this delivery
	lastSeen store.Status
}

// obtain returns a claim that holds the lock.
func (w *waiter) obtain(ctx context.Context) (*claim, error) {
	if w.seat != nil {
		defer w.seat.vacate()
		// A hung Redis must not use up the job's time, which would cost an attempt.
		if deadline, ok := ctx.Deadline(); ok && !w.seat.pinned {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, time.Until(deadline)/2, errHalfTime)
			defer cancel()
		}
	}
	for {
		cl, err := w.attempt(ctx)
		// Whoever had a place rides an outage out, unless it has a queue to go back to.
		if w.inLine && w.seat == nil && errors.Is(err, ErrUnavailable) {
			err = w.pause(ctx)
		}
		if !errors.Is(err, errLapsed) {
			w.conclude(cl, err)
			return cl, err
		}
	}
}

func (w *waiter) attempt(ctx context.Context) (*claim, error) {
	if ctx.Err() != nil {
		return nil, w.giveUp(nil, contextError(ctx))
	}
	cl, err := w.join(ctx)
	if err != nil {
		return nil, err
	}
	var silence <-chan time.Time
	if w.seat == nil && !w.inLine && w.options.wait > 0 {
		silence = time.After(max(w.left(), minSilence))
	}
	for {
		select {
		case <-cl.changed:
			silence = nil
		case <-silence:
			cl.end(context.Canceled)
			cl.withdraw()
			return nil, fmt.Errorf("%w: no answer within the wait for %q", ErrUnavailable, w.name)
		case <-ctx.Done():
			return nil, w.giveUp(cl, contextError(ctx))
		case <-w.timeout:
			if w.seat == nil || w.overdue() {
				return nil, w.giveUp(cl, nil)
			}
			if err := w.seat.park(ctx, w, cl); err != nil {
				return nil, err
			}
		}
		switch phase, status, cause := cl.state(); phase {
		case held:
			w.see(status)
			return cl, nil
		case ended:
			cl.withdraw()
			return nil, cause
		case waiting:
			if err := w.settleIn(ctx, cl, status); err != nil {
				return nil, err
			}
		case joining:
		}
	}
}

// join sends the request. Its claim signals the reply.
func (w *waiter) join(ctx context.Context) (*claim, error) {
	c, o := w.client, w.options
	w.id = c.newID()
	cl := &claim{
		trace: w.trace, name: w.name, id: w.id, changed: make(chan struct{}, 1),
		weight: o.weight, limit: o.limit, wantTTL: w.ttl,
	}
	if err := c.keep(cl); err != nil {
		return nil, err
	}
	op := &store.Op{Kind: store.Acquire, Name: w.name, ID: w.id, Terms: store.Terms{
		Client: c.identity.ID, Liveness: c.config.liveness, TTL: w.ttl,
		Weight: o.weight, Limit: o.limit, Priority: o.priority, Try: o.tryOnce(),
	}}
	op.About = c.encodeAbout(o.metadata)
	if w.seat != nil {
		op.Job, op.About, w.timeout = w.seat.key, op.About+w.seat.about(), nil
	}
	if o.queueBounded {
		op.Room = min(o.maxQueue, maxLimit) + 1
	}
	if o.random {
		op.Shuffle = 1 + rand.Uint32N(math.MaxInt32)
	}
	sent := time.Now()
	c.submit(ctx, op, func(result store.Result, err error) { cl.joined(sent, result, err) })
	return cl, nil
}

// joined takes the reply to the claim's first operation.
func (cl *claim) joined(sent time.Time, result store.Result, err error) {
	refused := result.State == store.Busy || result.State == store.Full
	if err == nil && !refused {
		cl.mu.Lock()
		cl.unsure = cl.unsure || result.Replayed
		cl.mu.Unlock()
		cl.confirm(sent, result)
		return
	}
	cl.update(func() {
		cl.freed = cl.freed || (refused || errors.Is(err, ErrRefused)) && !result.Replayed || errors.Is(err, store.ErrNotSent)
		switch {
		case refused && result.More:
			err = errLapsed // those in its way may all be dead, so it asks again
		case refused:
			err = busyError(cl.name, result, nil)
		}
		cl.finish(err)
	})
}

// settleIn starts the wait of a request that is in line. It fails if the request
// is a job that gave way to another.
func (w *waiter) settleIn(ctx context.Context, cl *claim, status store.Status) error {
	w.see(status)
	w.inLine = true
	if w.seat != nil && w.timeout == nil {
		if err := w.seat.coalesce(ctx, cl, status); err != nil {
			return err
		}
	}
	stay, bounded := w.left(), w.options.waitBounded
	if w.seat != nil && !w.seat.pinned && w.timeout == nil {
		stay, bounded = min(stay, w.seat.stay(ctx, status)), true
	}
	if bounded && w.timeout == nil {
		w.timeout = time.After(stay)
	}
	if stay > 0 && !w.queued {
		w.queued = true
		w.report(Event{Kind: EventQueued, Name: w.name, RequestID: w.id})
	}
	return nil
}

// see notes a status. For a job it tells how long earlier deliveries waited.
func (w *waiter) see(status store.Status) {
	if w.seat != nil && !w.inLine {
		if w.earlier = max(status.Now.Sub(status.Since)-time.Since(w.start), 0); w.earlier == 0 {
			w.seat.parker.noteNewJob()
		}
	}
	w.lastSeen = status
}

func (w *waiter) waited() time.Duration { return w.earlier + time.Since(w.start) }

// left is how much longer WithWait allows.
func (w *waiter) left() time.Duration {
	if !w.options.waitBounded {
		return math.MaxInt64
	}
	return w.options.wait - w.waited()
}

func (w *waiter) overdue() bool { return w.left() <= 0 }

// pause waits before a waiter whose place lapsed tries Redis again.
func (w *waiter) pause(ctx context.Context) error {
	select {
	case <-time.After(min(w.client.tick(), maxPoll)):
		return errLapsed
	case <-ctx.Done():
		return w.giveUp(nil, contextError(ctx))
	case <-w.timeout:
		return w.giveUp(nil, nil)
	}
}

// giveUp withdraws cl, if there is one, and returns the error for a wait that
// ended because of cause, or else because of WithWait.
func (w *waiter) giveUp(cl *claim, cause error) error {
	result := store.Result{Status: w.lastSeen}
	if cl != nil {
		was := cl.end(context.Canceled)
		answer := cl.withdraw()
		if was == waiting || was == held {
			w.inLine = w.inLine || was == waiting || cause == nil
			patience := releasePatience
			if cause != nil {
				patience = cancelPatience
			}
			if o, _ := linger(answer, patience); o.state == store.Released {
				result.Now, result.Ahead, result.Entries = o.now, o.ahead, o.holders
			}
		}
	}
	if !w.inLine {
		return fmt.Errorf("qlock: acquire %q: %w", w.name, cause)
	}
	return busyError(w.name, result, cause)
}

func busyError(name string, result store.Result, cause error) *BusyError {
	err := &BusyError{Name: name, Ahead: result.Ahead, full: result.State == store.Full, cause: cause}
	if len(result.Entries) > 0 {
		err.Holder = new(newRequest(&result.Entries[0], result.Now))
	}
	return err
}

// conclude raises the event that ends the wait.
func (w *waiter) conclude(cl *claim, err error) {
	e := Event{Kind: EventGaveUp, Name: w.name, RequestID: w.id, Waited: w.waited(), Queued: w.queued, Err: err}
	switch {
	case cl != nil:
		e.Kind, e.Token = EventAcquired, w.lastSeen.Token
	case w.seat != nil:
		w.seat.classify(&e)
	}
	w.report(e)
}
