package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// minStay is how long a job whose turn looked near waits in its worker, at
	// the least, before it is parked after all.
	minStay = time.Second
	// maxBackstop caps the back-stop of a job with a long line ahead of it.
	maxBackstop = time.Hour
	// placeSlack is how long a parked job's place outlives its back-stop.
	placeSlack = 5 * time.Minute
	// retryDelay is the least delay of a job that could not get in line.
	retryDelay = time.Second
	// pinnedRetry is the same for a job that stays in its worker.
	pinnedRetry = 250 * time.Millisecond
)

var errHalfTime = fmt.Errorf("%w: no answer in half of the job's time", ErrUnavailable)

// seat is one delivery's dealings with its parker: whether it waits in its
// worker or is parked, and whom it wakes.
type seat struct {
	parker  *Parker
	job     Job
	key     string
	lock    string
	jobType string
	policy  Policy
	pinned  bool
	options options

	taken  bool // it has one of the parker's slots
	atTurn bool // waking it early would only have it parked again
}

// pace is the time between two turns, if holders like this one take hold each.
func (s *seat) pace(hold time.Duration) time.Duration {
	o := &s.options
	if o.limit == 0 {
		return hold // what a reader waits for is a writer
	}
	return hold / time.Duration(o.limit/o.weight)
}

// stay returns how long a job that is in line may wait in its worker.
func (s *seat) stay(ctx context.Context, status store.Status) time.Duration {
	p := s.parker
	near := status.Ahead == 0
	if status.Hold > 0 {
		near = s.expectedWait(status) <= p.settings.lead
	}
	if !near && !status.Invited {
		return 0
	}
	p.mu.Lock()
	if !s.taken && (status.Invited || p.waiting < p.slots) {
		s.taken = true
		p.waiting++
	}
	p.mu.Unlock()
	if s.atTurn = status.Invited || !s.taken; !s.taken {
		return 0
	}
	stay := max(minStay, 2*p.settings.lead)
	if deadline, ok := ctx.Deadline(); ok {
		stay = min(stay, time.Until(deadline)/2)
	}
	return stay
}

func (s *seat) expectedWait(status store.Status) time.Duration {
	return time.Duration(min(float64(status.Ahead+1)*float64(s.pace(status.Hold)), float64(maxDuration)))
}

func (s *seat) vacate() {
	if p := s.parker; s.taken {
		p.mu.Lock()
		defer p.mu.Unlock()
		s.taken = false
		p.waiting--
	}
}

// park turns the waiter cl into a parked place. It returns nil if the job was
// granted the lock, or lost its place, in the meantime.
func (s *seat) park(ctx context.Context, w *waiter, cl *claim) error {
	p := s.parker
	_, status, _ := cl.state()
	// Growing with the time already waited, the back-stop rarely fires twice.
	delay := max(p.settings.backstop, min(max(2*s.expectedWait(status), w.waited()), maxBackstop))
	delay = max(min(spread(delay, 0.1), w.left()), 0)
	keep := delay + placeSlack

	sent := time.Now()
	result, err := p.client.call(ctx, &store.Op{
		Kind: store.Park, Name: cl.name, ID: cl.id, Keep: keep, Grace: p.settings.grace, AtTurn: s.atTurn,
		Terms: store.Terms{Job: s.key},
	})
	switch {
	case err != nil && ctx.Err() != nil:
		return w.giveUp(cl, contextError(ctx))
	case err != nil:
		cl.end(context.Canceled)
		cl.withdraw()
		return s.putBack(cl.id, err) // with the marker, in case it was parked after all
	case result.State != store.Parked:
		cl.confirm(sent, result)
		return nil
	}
	cl.end(context.Canceled)
	p.enlist(ctx, cl.name, keep)
	return &PutBack{Marker: cl.id, Lock: s.lock, Delay: delay}
}

func (s *seat) putBack(marker string, cause error) *PutBack {
	return &PutBack{Marker: marker, Lock: s.lock, Delay: spread(retryDelay, 2), Cause: cause}
}

// skips reports whether the job ends unrun after its wait failed with err.
func (s *seat) skips(err error) bool {
	busy, ok := errors.AsType[*BusyError](err)
	switch {
	case !ok || busy.cause != nil:
		return false
	case s.policy == PolicyCoalesce:
		return busy.yielded
	case busy.Holder == nil: // reserved for a parked job, or only in quarantine
		return s.policy == PolicySkip && busy.Ahead > 0
	default:
		return s.policy == PolicySkip && busy.Holder.Job != s.job
	}
}

// classify names the end of a wait that did not get the lock.
func (s *seat) classify(e *Event) {
	if putBack, ok := errors.AsType[*PutBack](e.Err); ok {
		if e.Err = putBack.Cause; e.Err == nil {
			e.Kind = EventParked
		}
	} else if s.skips(e.Err) {
		e.Kind = EventSkipped
	}
}
