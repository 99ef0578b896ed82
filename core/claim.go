package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// phase is how far a claim has come. It only moves forward.
type phase uint8

const (
	joining phase = iota // the first reply is not in yet
	waiting
	held
	ended
)

// errLapsed ends a waiter that must join the line again.
var errLapsed = errors.New("qlock: the place in line lapsed")

// claim is this client's side of one request. Replies, notices and timers all
// arrive here, in any order and on any goroutine.
type claim struct {
	trace
	name, id string
	key      string // in Client.claims
	// changed tells the goroutine that waits for the grant of a new phase.
	changed       chan struct{}
	weight, limit int
	wantTTL       time.Duration // the total asked for, guarded by mu

	mu     sync.Mutex
	phase  phase
	cause  error        // why it ended
	status store.Status // the latest that was accepted
	leases []*Lease     // those that end with it
	timer  *time.Timer  // a holder's deadline, or a waiter's next check

	// The last renewal left at sent, and the store's clock then read stamp or
	// less. Local deadlines are counted from this pair, so they come early.
	sent  time.Time
	stamp store.Time

	granted, expires time.Time // expires is zero for an untimed holder
	renewal
	ttlRaised   time.Time     // when it last learnt of a longer TTL
	retryFrom   time.Duration // the TTL before an extension that failed
	reentries   int
	secret      string // set once it is, or may be, detached
	detached    bool
	unsure      bool // a copy of its Acquire may still be on the way
	freed       bool // its release was sent, or is not this claim's to send
	unconfirmed bool // a caller was told that its release failed, and may send it again
	reported    bool // the event that ends its hold was raised
}

// confirm takes the reply to an operation that renewed the claim, sent at sent.
func (cl *claim) confirm(sent time.Time, result store.Result) {
	cl.update(func() {
		if cl.phase == held && result.State == store.Waiting && sent.After(cl.granted) {
			cl.finish(cl.explain(result.Status)) // a failover went back to before the grant
			return
		}
		if result.State == store.Held || result.State == store.Waiting {
			if sent.After(cl.sent) {
				cl.sent, cl.stamp = sent, result.Now
				cl.due = sent.Add(cl.client.renewAfter())
			}
			cl.deaf, cl.refusal = result.Deaf, nil
		}
		if cl.phase == held && result.State == store.Held && sent.After(cl.ttlRaised) {
			cl.acceptRollback(result.Status)
		}
		cl.accept(result.Status, true)
		if early := cl.early; early != nil {
			cl.early = nil
			cl.acceptNotice(*early)
		}
	})
}

// hear takes a status that came without a renewal.
func (cl *claim) hear(status store.Status) { cl.update(func() { cl.acceptNotice(status) }) }

func (cl *claim) acceptNotice(status store.Status) {
	switch {
	case cl.phase == joining:
		// It overtook the first reply, without which its times mean nothing here.
		if cl.early == nil || cl.early.State == store.Waiting {
			cl.early = new(status)
		}
	case cl.phase == waiting && status.State == store.Waiting:
		cl.checkIn(status.Check.Sub(status.Now))
	case status.State == store.Waiting, cl.phase == waiting && status.State == store.Held && status.Now < cl.stamp:
		cl.recheck = true // it contradicts what may be newer
	default:
		cl.accept(status, false)
	}
}

// update runs f under the lock, and then does what f made necessary.
func (cl *claim) update(f func()) (was phase) {
	cl.mu.Lock()
	if was = cl.phase; was == ended {
		cl.mu.Unlock()
		return was
	}
	f()
	now, recheck, leases, cause := cl.phase, cl.recheck, cl.leases, cl.cause
	if now != joining {
		cl.recheck = false
	}
	lost := was == held && now == ended && !errors.Is(cause, context.Canceled) && !errors.Is(cause, ErrClosed)
	cl.reported = cl.reported || lost
	cl.mu.Unlock()

	if now != was && was != held {
		select {
		case cl.changed <- struct{}{}:
		default:
		}
	}
	if now == ended {
		cl.client.forget(cl)
		for _, lease := range leases {
			lease.end(cause)
		}
		if lost {
			cl.reportLater(cl.holdEnded(cause))
		}
	} else if recheck && now != joining {
		cl.renew()
	}
	return was
}

// accept moves the claim to what the store said. A reply is fresh; a notice is
// as old as the last renewal, for all that the local clock can prove.
func (cl *claim) accept(status store.Status, fresh bool) {
	switch {
	case cl.phase == ended:
	case status.State == store.Waiting:
		if cl.phase != held { // a reply can be overtaken by the grant's notice
			cl.phase, cl.status = waiting, status
			cl.planCheck()
		}
	case status.State == store.Held && cl.phase != held:
		cl.acceptGrant(status, fresh)
	case status.State == store.Held && status.Token == cl.status.Token:
		cl.status.Hold = status.Hold
		cl.acceptTTL(status)
		cl.arm(time.Until(cl.deadline()))
	default:
		cl.finish(cl.explain(status))
	}
}

func (cl *claim) acceptGrant(status store.Status, fresh bool) {
	cl.status.TTL, cl.expires = 0, time.Time{}
	cl.acceptTTL(status)
	now := time.Now()
	overdue := !cl.expires.IsZero() && !cl.expires.After(now)
	switch left := cl.deadline().Sub(now); {
	case left > 0:
		cl.phase, cl.status, cl.granted = held, status, now
		// Most holds end before their first renewal, which sets the timer too.
		if cl.timer != nil || left < cl.client.config.liveness*3/4 {
			cl.arm(left)
		}
	case cl.phase == joining && overdue:
		cl.finish(fmt.Errorf("%w: the TTL of %q ran out before its grant arrived", ErrExpired, cl.name))
	case cl.phase == joining:
		cl.finish(fmt.Errorf("%w: the grant of %q arrived too late to be trusted", ErrUnavailable, cl.name))
	case fresh && overdue:
		cl.finish(errLapsed)
	default:
		cl.recheck = true
	}
}

// acceptTTL converts the end of a timed hold to the local clock. Every such
// estimate is early, so the latest one stands.
func (cl *claim) acceptTTL(status store.Status) {
	if status.TTL == 0 {
		return
	}
	end := status.Granted.Add(status.TTL)
	left := end.Sub(cl.stamp)
	expires := cl.sent.Add(left - left/1000) // clocks drift apart by less than that
	// After a failover the status may come from another clock than the stamp.
	if latest := time.Now().Add(end.Sub(status.Now)); expires.After(latest) {
		expires = latest
	}
	if expires.After(cl.expires) {
		cl.expires = expires
	}
	if status.TTL > cl.status.TTL {
		cl.status.TTL, cl.ttlRaised = status.TTL, time.Now()
	}
}

// acceptRollback takes a status that is newer than all that the holder knows. If
// it lacks an extension or a detach, a failover has lost that, and the store will
// pass the lock on by what it has.
func (cl *claim) acceptRollback(status store.Status) {
	if status.TTL > 0 && status.TTL < cl.status.TTL {
		cl.status.TTL, cl.expires = status.TTL, time.Time{}
	}
	cl.detached = cl.detached && status.Detached
}

// deadline is when a holder must stop unless it hears more. The tenth of the
// liveness timeout that it gives up covers drift and a late timer.
func (cl *claim) deadline() time.Time {
	liveness := cl.client.config.liveness
	alive := cl.sent.Add(liveness - liveness/10)
	if cl.detached || !cl.expires.IsZero() && cl.expires.Before(alive) {
		return cl.expires
	}
	return alive
}

// explain says why the store no longer has the request as the claim knew it.
func (cl *claim) explain(status store.Status) error {
	holder := cl.status.State == store.Held
	switch {
	case status.State == store.Evicted:
		return fmt.Errorf("%w: an operator evicted the request from %q", ErrLost, cl.name)
	case holder && cl.status.TTL > 0 && status.Now >= cl.status.Granted.Add(cl.status.TTL):
		return cl.expired()
	case holder || cl.detached:
		return fmt.Errorf("%w: %q is no longer held by this request", ErrLost, cl.name)
	default:
		return errLapsed
	}
}

func (cl *claim) expired() error {
	return fmt.Errorf("%w: %q reached its TTL of %v", ErrExpired, cl.name, cl.status.TTL.Round(time.Millisecond))
}

func (cl *claim) arm(d time.Duration) {
	if cl.timer == nil {
		cl.timer = time.AfterFunc(d, cl.fire)
	} else {
		cl.timer.Reset(d)
	}
}

// fire ends a holder at its deadline, with no word from the store, or has a
// waiter check on the lock.
func (cl *claim) fire() {
	cl.update(func() {
		switch deadline := cl.deadline(); {
		case cl.phase != held:
			cl.recheck, cl.checkAt = true, time.Time{}
		case time.Now().Before(deadline):
			cl.arm(time.Until(deadline)) // it moved while the timer fired
		case deadline.Equal(cl.expires):
			cl.finish(cl.expired())
		case cl.refusal != nil:
			cl.finish(fmt.Errorf("%w: %q could not be renewed: %w", ErrLost, cl.name, cl.refusal))
		default:
			cl.finish(fmt.Errorf("%w: %q could not be renewed in time", ErrLost, cl.name))
		}
	})
}

// end stops the claim for cause, unless it has ended, and returns its phase before.
func (cl *claim) end(cause error) phase { return cl.update(func() { cl.finish(cause) }) }

func (cl *claim) finish(cause error) {
	cl.unsure = cl.unsure || cl.phase == joining && !cl.freed
	cl.phase, cl.cause = ended, cause
	if cl.timer != nil {
		cl.timer.Stop()
	}
	if cl.abandon != nil {
		cl.abandon()
	}
	// Under the lock, so that no release can be sent before the work is told.
	for _, lease := range cl.leases {
		lease.cancel(cause)
	}
}

// attach has lease end with the claim, or returns why the claim has ended.
func (cl *claim) attach(lease *Lease) error {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.phase != ended {
		cl.leases = append(cl.leases, lease)
	}
	return cl.cause
}

func (cl *claim) drop(lease *Lease) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.phase != ended { // after that, update reads the list without the lock
		cl.leases = slices.DeleteFunc(cl.leases, func(l *Lease) bool { return l == lease })
	}
}

// state returns the claim's phase, its latest status, and its cause if it ended.
func (cl *claim) state() (phase, store.Status, error) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return cl.phase, cl.status, cl.cause
}

func (cl *claim) token() int64 {
	_, status, _ := cl.state()
	return status.Token
}

// event starts an event about a claim that was granted.
func (cl *claim) event(kind EventKind) Event {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	return Event{Kind: kind, Name: cl.name, RequestID: cl.id, Token: cl.status.Token, Held: time.Since(cl.granted)}
}

func (cl *claim) holdEnded(cause error) Event {
	kind := EventLost
	if errors.Is(cause, ErrExpired) {
		kind = EventExpired
	}
	e := cl.event(kind)
	e.Err = cause
	return e
}
