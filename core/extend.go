package core

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/session"
)

// Extend adds d to a timed lease. Of several locks, it extends those that have a TTL.
//
// It returns the cause if the lease has ended. After [ErrInvalid] nothing has changed.
// After any other error the extension may or may not have been made, and repeating the
// call does not add d twice.
func (l *Lease) Extend(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return invalid("Extend(%v): the extension must be positive", d)
	}
	if cause := context.Cause(l.ctx); cause != nil {
		return cause
	}
	timed, err := l.extensible(d)
	if err != nil {
		return err
	}
	made := l.takeHalfMade()
	for i, h := range timed {
		if missing := d - made[h.request]; missing > 0 {
			err = h.extend(ctx, missing)
		}
		if err != nil {
			l.keepHalfMade(made, timed[:i], d)
			l.noticeEnd()
			return err
		}
	}
	return nil
}

// extensible returns the timed holds, or an error unless there is one and all can take d.
func (l *Lease) extensible(d time.Duration) (timed []hold, _ error) {
	for _, h := range l.holds() {
		switch ttl := h.request.View().Status.TTL; {
		case ttl == 0:
		case d > maxDuration-ttl:
			return nil, invalid("Extend(%v): a TTL is at most ten years", d)
		default:
			timed = append(timed, h)
		}
	}
	if len(timed) == 0 {
		return nil, invalid("the lease on %q has no TTL to extend", l.main)
	}
	return timed, nil
}

// halfMade has what an Extend added to some of a lease's locks before it failed on another.
// The next Extend counts as its repeat, and adds only what is missing.
type halfMade map[*session.Request]time.Duration

func (l *Lease) takeHalfMade() halfMade {
	l.mu.Lock()
	defer l.mu.Unlock()
	made := l.halfMade
	l.halfMade = nil
	return made
}

// keepHalfMade is for an Extend by d that took made, and failed after the holds in done.
func (l *Lease) keepHalfMade(made halfMade, done []hold, d time.Duration) {
	if made == nil {
		made = halfMade{}
	}
	for _, h := range done {
		made[h.request] = max(made[h.request], d)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.halfMade = made
}

func (h hold) extend(ctx context.Context, d time.Duration) error {
	err := h.request.Extend(ctx, d)
	if err == nil {
		h.trace.report(holdEvent(EventExtended, h.request))
	}
	return err
}
