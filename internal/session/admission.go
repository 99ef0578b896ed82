package session

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/background"
)

// A line that callers join faster than it moves grows until each of them gives up just
// before its turn. Every grant then goes to a caller that has left, and the store spends
// its time on joins and withdrawals. Admission keeps such callers out of the store.

const (
	// crowd is the length from which a line may hold callers back.
	crowd = 128
	// leastOwn is how many of a crowd must be this client's for it to know their pace.
	leastOwn = 4
	// A line's pace is taken from its latest grants, if it has had enough.
	paceGrants, leastGrants = 64, 16
	// reviewEvery is how often the callers that are held back are looked at.
	reviewEvery = 20 * time.Millisecond

	// After floodRefusals with no floodPause, a full line is asked about once in each probeGap,
	// and the callers in between are refused here.
	floodRefusals = 1000
	probeGap      = time.Millisecond
	floodPause    = 100 * time.Millisecond
)

// admission decides which of a client's callers ask the store for a lock.
type admission struct {
	session *Session
	limit   int // on the callers in all its lines

	mu      sync.Mutex
	lines   map[lineKey]*line
	callers int // in all its lines, whether admitted or held back
}

// lineKey tells apart the callers for which a lock moves at different paces.
type lineKey struct {
	lock           string
	priority, room int
}

// line is what the client knows of a lock for which it has had to wait.
type line struct {
	key      lineKey
	admitted int // callers whose requests are in the store, or on their way
	ahead    int // of the latest to join
	since    time.Time
	grants   []time.Time // the latest

	heldBack  []*heldBack // in order
	reviewing bool

	refusals              int // since the last pause
	lastAsked, lastCaller time.Time
	refusal               *BusyError // the latest, or nil once it has shown to be far from full
}

// heldBack is a caller that waits to be admitted.
type heldBack struct {
	start, deadline time.Time
	admit           chan struct{} // closed when it is admitted
	left            bool
}

// enter returns when a caller may send its request. It returns the caller's line, or nil
// if the client knows of none. Only a caller with a deadline is ever held back.
func (a *admission) enter(ctx context.Context, key lineKey, start, deadline time.Time) (*line, error) {
	a.mu.Lock()
	l := a.lines[key]
	if l == nil {
		a.mu.Unlock()
		return nil, nil
	}
	now := time.Now()
	if now.Sub(l.lastCaller) > floodPause {
		l.refusals = 0
	}
	l.lastCaller = now
	if err := a.refuse(l, now); err != nil {
		a.mu.Unlock()
		return nil, err
	}
	a.callers++
	caller := heldBack{start: start, deadline: deadline}
	if deadline.IsZero() || len(l.heldBack) == 0 && l.admits(&caller, now) {
		l.admitted, l.lastAsked = l.admitted+1, now
		a.mu.Unlock()
		return l, nil
	}
	held := &heldBack{start: start, deadline: deadline, admit: make(chan struct{})}
	l.heldBack = append(l.heldBack, held)
	a.reviewLater(l)
	a.mu.Unlock()
	return a.await(ctx, l, held)
}

// room is the [store.Terms.Room] by which the line is refusing callers. A store can have a limit of its own.
func (l *line) room() int { return cmp.Or(l.key.room, l.refusal.Ahead+1) }

func (a *admission) refuse(l *line, now time.Time) *BusyError {
	switch {
	case a.callers >= a.limit:
		return &BusyError{Ahead: max(l.ahead, l.admitted), Full: true, Limit: a.limit}
	case l.refusal == nil:
		return nil
	case l.admitted > l.room()+leastOwn, l.refusals >= floodRefusals && now.Sub(l.lastAsked) < probeGap:
		return l.refusal // in the first case, its own requests would overfill the line
	default:
		return nil
	}
}

func (a *admission) await(ctx context.Context, l *line, held *heldBack) (*line, error) {
	var limit <-chan time.Time
	if own, ok := ctx.Deadline(); !ok || held.deadline.Before(own) {
		limit = time.After(time.Until(held.deadline))
	}
	var cause error
	select {
	case <-held.admit:
		return l, nil
	case <-ctx.Done():
		cause = ContextError(ctx)
	case <-limit:
	case <-a.session.life.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if background.IsClosed(held.admit) {
		l.admitted--
		a.dropIfIdle(l)
	} else {
		held.left = true
	}
	a.callers--
	if a.session.Closed() {
		return nil, ErrClosed
	}
	return nil, &BusyError{Ahead: max(l.ahead, l.admitted), Cause: cause}
}

// admits reports whether a caller has a fair chance of its turn before its deadline.
func (l *line) admits(caller *heldBack, now time.Time) bool {
	left, whole := caller.deadline.Sub(now), caller.deadline.Sub(caller.start)
	span := now.Sub(l.since)
	if len(l.grants) == paceGrants {
		span = now.Sub(l.grants[0])
	}
	crowded := l.admitted >= crowd || l.ahead >= crowd && l.admitted >= leastOwn
	switch {
	case !crowded && left >= whole/4:
		return true
	case len(l.grants) < leastGrants && span < whole: // nothing shows yet that it cannot make it
		return true
	default:
		expected := float64(l.admitted) * float64(span) / float64(max(len(l.grants), 1))
		return expected <= 0.75*float64(left)
	}
}

// reviewLater needs a.mu.
func (a *admission) reviewLater(l *line) {
	if !l.reviewing {
		l.reviewing = true
		a.session.tasks.After(reviewEvery, func() { a.review(l) })
	}
}

// review admits, in their order, the callers that now have a chance.
func (a *admission) review(l *line) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	l.heldBack = slices.DeleteFunc(l.heldBack, func(held *heldBack) bool {
		if held.left || !l.admits(held, now) {
			return held.left
		}
		l.admitted++
		close(held.admit)
		return true
	})
	l.reviewing = false
	if len(l.heldBack) > 0 || l.refusal != nil && now.Sub(l.lastCaller) < floodPause {
		a.reviewLater(l)
	}
	a.dropIfIdle(l)
}

// dropIfIdle forgets a line that has no callers, and no review to come. It needs a.mu.
func (a *admission) dropIfIdle(l *line) {
	if l.admitted == 0 && !l.reviewing {
		delete(a.lines, l.key)
	}
}

// join counts a caller that had no line. It needs a.mu.
func (a *admission) join(key lineKey) *line {
	l := a.lines[key]
	if l == nil {
		l = &line{key: key, since: time.Now(), lastAsked: time.Now(), lastCaller: time.Now()}
		a.lines[key] = l
	}
	a.callers, l.admitted = a.callers+1, l.admitted+1
	return l
}

// queued notes that the request of a caller, whose line may be nil, has a place behind
// so many others. It returns the line, and an error if the client has too many waiters.
func (a *admission) queued(l *line, key lineKey, ahead int) (*line, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	isNew := l == nil
	if isNew {
		l = a.join(key)
	}
	// In a flood each turn frees one place, and that must not let every caller through.
	if l.ahead = ahead; l.refusal != nil && ahead < l.room()/2 {
		l.refusal = nil
	}
	if isNew && a.callers > a.limit {
		return l, &BusyError{Ahead: ahead, Full: true, Limit: a.limit}
	}
	return l, nil
}

// leave notes how an admitted caller's wait has ended. full is the store's refusal, if any.
func (a *admission) leave(l *line, key lineKey, granted, waited bool, full *BusyError) {
	if l == nil && full == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if l == nil {
		l = a.join(key)
	}
	now := time.Now()
	a.callers, l.admitted = a.callers-1, l.admitted-1
	if full != nil || !waited {
		l.refusal = full
	}
	switch {
	case granted:
		l.grants = append(l.grants[max(len(l.grants)+1-paceGrants, 0):], now)
	case full != nil:
		l.refusals++
		a.reviewLater(l) // which keeps the line while the refusals go on
	}
	a.dropIfIdle(l)
}
