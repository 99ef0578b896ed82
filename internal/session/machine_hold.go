package session

import (
	"cmp"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// hold is the part of a machine that says until when a holder may work. Its times
// are on the local clock.
type hold struct {
	granted time.Time
	expires time.Time // zero for an untimed holder

	wantTTL   time.Duration // the total asked for
	ttlRaised time.Time     // when it last learnt of a longer TTL
	retryFrom time.Duration // the TTL before an extension that failed

	reentries int
	secret    string // set once it is, or may be, detached
	detached  bool   // it was resumed, and needs no renewals to last
}

func (m *transition) acceptGrant(status store.Status, fresh bool) {
	m.status.TTL, m.hold.expires = 0, time.Time{}
	m.acceptTTL(status)
	overdue := !m.hold.expires.IsZero() && !m.hold.expires.After(m.now)
	switch {
	case m.deadline().After(m.now):
		m.phase, m.status, m.hold.granted, m.release = Holding, status, m.now, releaseDue
		m.effects.alarm = m.deadline()
	case m.phase == Joining && overdue:
		m.end(fmt.Errorf("%w: the TTL of %q ran out before its grant arrived", ErrExpired, m.lock))
	case m.phase == Joining:
		m.end(store.TransientError(fmt.Sprintf("the grant of %q arrived too late to be trusted", m.lock)))
	case fresh && overdue:
		m.end(errPlaceExpired)
	default:
		m.renewal.wanted, m.effects.urgent = true, true // the grant may be good, and only its last renewal old
	}
}

// acceptTTL converts the end of a timed hold to the local clock. Each estimate
// counts from a send time, so none is later than the real expiry. Keeping the
// latest is therefore safe.
func (m *transition) acceptTTL(status store.Status) {
	if status.TTL == 0 {
		return
	}
	end := status.Granted.Add(status.TTL)
	left := end.Sub(m.renewal.stamp)
	expires := m.renewal.sent.Add(left - left/1000) // clocks drift apart by less than that
	// After a failover the status may come from another clock than the stamp.
	if latest := m.now.Add(end.Sub(status.Now)); expires.After(latest) {
		expires = latest
	}
	if expires.After(m.hold.expires) {
		m.hold.expires = expires
	}
	if status.TTL > m.status.TTL {
		m.status.TTL, m.hold.ttlRaised = status.TTL, m.now
	}
}

// acceptRollback takes a status that is newer than all that the holder knows. If
// it lacks an extension or a detach, a failover has lost that, and the store will
// pass the lock on by what it has.
func (m *transition) acceptRollback(status store.Status) {
	if status.TTL > 0 && status.TTL < m.status.TTL {
		m.status.TTL, m.hold.expires = status.TTL, time.Time{}
	}
	m.hold.detached = m.hold.detached && status.Detached
}

// deadline is when a holder must stop unless it hears more. The store waits for
// the whole liveness timeout, and the tenth less covers drift and a late timer.
func (m *machine) deadline() time.Time { return m.endOfHold(m.liveness / 10) }

// safeUntil is [View.SafeUntil]. It allows only for drift.
func (m *machine) safeUntil() time.Time { return m.endOfHold(m.liveness / 1000) }

// endOfHold is when the TTL ends or, if that is sooner, a margin before the liveness timeout.
func (m *machine) endOfHold(margin time.Duration) time.Time {
	alive, expires := m.renewal.sent.Add(m.liveness-margin), m.hold.expires
	if m.hold.detached || !expires.IsZero() && expires.Before(alive) {
		return expires
	}
	return alive
}

func (m *machine) expired() error {
	return fmt.Errorf("%w: %q reached its TTL of %v", ErrExpired, m.lock, m.status.TTL.Round(time.Millisecond))
}

// planExtension returns the total TTL after adding d. It notes that total at once,
// so that concurrent extensions add up.
func (m *machine) planExtension(d time.Duration) (time.Duration, error) {
	// A failed extension may have been made, and a renewal may have said so. Its
	// repeat starts from the same TTL, and so cannot add twice.
	before := cmp.Or(m.hold.retryFrom, max(m.hold.wantTTL, m.status.TTL))
	switch {
	case before == 0:
		return 0, Invalid("the lease on %q has no TTL to extend", m.lock)
	case d > store.MaxDuration-before:
		return 0, Invalid("Extend(%v): a TTL is at most ten years", d)
	}
	m.hold.wantTTL, m.hold.retryFrom = before+d, 0
	return before + d, nil
}

func (h *hold) extensionFailed(d, total time.Duration) {
	if h.wantTTL == total { // no later extension has built on it
		h.retryFrom = total - d
	}
}
