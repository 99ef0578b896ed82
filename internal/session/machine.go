package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Phase is how far a request has come. It only moves forward.
type Phase uint8

// The phases. docs/architecture.md has their diagram.
const (
	Joining Phase = iota // the first reply is not in yet
	Waiting
	Holding
	Ended
)

// releaseState says what the store still needs to hear from this client.
type releaseState uint8

const (
	// releaseDue: the store may have the request, and it is this client's to remove.
	releaseDue releaseState = iota
	// releaseNotDue: it was refused or handed over, or is not yet resumed.
	releaseNotDue
	// releaseSent: a release is on its way, or confirmed.
	releaseSent
	// releaseUnconfirmed: a caller was told that its release failed, and may send it again.
	releaseUnconfirmed
)

// machine is a request's state. Only step changes it. It does no I/O, takes no
// lock and reads no clock, so a test can drive it through any race.
type machine struct {
	lock     string
	liveness time.Duration

	phase    Phase
	cause    error        // why it ended
	status   store.Status // the latest that was accepted
	watchers []Watcher
	release  releaseState
	// mayBeInFlight says that a copy of its Acquire may still reach the store.
	mayBeInFlight bool

	arrival Arrival
	// early is a notification that overtook the first reply.
	early   *store.Status
	renewal renewal
	hold    hold
}

// transition is a machine during one step.
type transition struct {
	*machine
	now     time.Time
	effects effects
}

// step takes one event at the time now, and returns what to do about it.
func (m *machine) step(e event, now time.Time) effects {
	t := transition{machine: m, now: now, effects: effects{was: m.phase}}
	t.take(e)
	return t.effects
}

func (m *transition) take(e event) {
	switch e := e.(type) {
	case releasing:
		m.startRelease()
	case releaseAnswered:
		m.finishRelease(e.receipt)
	case extending:
		m.effects.ttl, m.effects.err = m.planExtension(e.d)
	default:
		if m.phase != Ended {
			m.stepLive(e)
		}
	}
	// Before the first reply a renewal could overtake the Acquire, so it has to wait.
	if m.renewal.wanted && (m.phase == Waiting || m.phase == Holding) {
		m.startRenewal()
	}
	m.effects.phase, m.effects.cause = m.phase, m.cause
}

// stepLive takes the events that mean nothing once the request has ended.
func (m *transition) stepLive(e event) {
	switch e := e.(type) {
	case joined:
		m.onJoined(&e)
	case replied:
		m.onReply(e.sent, &e.result)
	case renewalFailed:
		m.onRenewalFailed(e)
	case notified:
		m.onNotification(e.status)
	case timerFired:
		m.onTimer()
	case ticked:
		m.renewal.wanted = m.renewal.wanted || m.phase != Joining && !m.renewal.due.After(m.now)
	case rechecked:
		m.renewal.wanted = true
	case ended:
		m.end(e.cause)
	case handedOver:
		// A late copy of the Acquire would bring back a request that was removed.
		if e.detached || !m.mayBeInFlight {
			m.release = releaseNotDue
		}
		m.end(context.Canceled)
	case watched:
		m.watchers = append(m.watchers, e.watcher)
	case unwatched:
		m.watchers = slices.DeleteFunc(m.watchers, func(w Watcher) bool { return w == e.watcher })
	case extendFailed:
		m.hold.extensionFailed(e.d, e.total)
	case reentered:
		m.hold.reentries++
		m.effects.reentries = m.hold.reentries
	case detaching:
		m.hold.secret = cmp.Or(m.hold.secret, e.secret)
		m.effects.secret = m.hold.secret
	}
}

func (m *transition) onJoined(e *joined) {
	result, err := &e.result, e.err
	turnedAway := result.State == store.Busy || result.State == store.Full
	if err == nil && !turnedAway {
		m.mayBeInFlight, m.arrival = result.Replayed, Arrival{result.Place, result.Missed, result.Excused}
		m.onReply(e.sent, result)
		return
	}
	if (turnedAway || errors.Is(err, store.ErrRefused)) && !result.Replayed || errors.Is(err, store.ErrNotSent) {
		m.release = releaseNotDue
	}
	switch {
	case turnedAway && result.More:
		m.end(errPlaceExpired) // the sweep is not done, so all in its way may be dead
	case turnedAway:
		m.end(busy(*result, nil))
	default:
		m.end(err)
	}
}

// onReply takes the reply to an operation that renewed the request, sent at sent.
func (m *transition) onReply(sent time.Time, result *store.Result) {
	if m.phase == Holding && result.State == store.Waiting && sent.After(m.hold.granted) {
		m.end(m.explain(result.Status)) // a failover went back to before the grant
		return
	}
	if result.State == store.Held || result.State == store.Waiting {
		m.renewal.confirm(sent, result, m.liveness)
	}
	if m.phase == Holding && result.State == store.Held && sent.After(m.hold.ttlRaised) {
		m.acceptRollback(result.Status)
	}
	m.accept(result.Status, true)
	if early := m.early; early != nil && m.phase != Ended {
		m.early = nil
		m.onNotification(*early)
	}
}

func (m *transition) onNotification(status store.Status) {
	switch {
	case m.phase == Joining:
		// Its times are the store's, and only a reply relates that clock to ours.
		if m.early == nil || m.early.State == store.Waiting {
			m.early = new(status)
		}
	case m.phase == Waiting && status.State == store.Waiting:
		m.status.First = m.status.First || status.First
		m.checkIn(status.Check.Sub(status.Now))
	case status.State == store.Waiting, m.phase == Waiting && status.State == store.Held && status.Now < m.renewal.stamp:
		m.effects.urgent = true
		m.renewal.wanted = true // it contradicts what may be newer, and only a reply can settle that
	default:
		m.accept(status, false)
	}
}

// accept moves the request to what the store said. A reply is fresh. A
// notification is not, since the local clock cannot prove that it is any newer
// than the last renewal.
func (m *transition) accept(status store.Status, fresh bool) {
	switch {
	case status.State == store.Waiting:
		if m.phase != Holding { // a reply can be overtaken by the notification of the grant
			m.phase, m.status = Waiting, status
			m.planCheck()
		}
	case status.State == store.Held && m.phase != Holding:
		m.acceptGrant(status, fresh)
	case status.State == store.Held && status.Token == m.status.Token:
		m.status.Hold = status.Hold
		m.acceptTTL(status)
		m.effects.alarm = m.deadline()
	default:
		m.effects.revoked = status.State == store.Evicted && m.phase == Holding
		m.end(m.explain(status))
	}
}

// explain says why the store no longer has the request as the client knew it.
func (m *machine) explain(status store.Status) error {
	holder := m.status.State == store.Held
	switch {
	case status.State == store.Evicted:
		return fmt.Errorf("%w: an operator evicted the request from %q", ErrLost, m.lock)
	case holder && m.status.TTL > 0 && status.Now >= m.status.Granted.Add(m.status.TTL):
		return m.expired()
	case holder || m.hold.detached:
		return notHeld(m.lock)
	default:
		return errPlaceExpired
	}
}

// onTimer ends a holder at its deadline, with no word from the store, or has a
// waiter check on the lock.
func (m *transition) onTimer() {
	switch deadline := m.deadline(); {
	case m.phase != Holding:
		m.renewal.wanted, m.renewal.checkAt = true, time.Time{}
	case m.now.Before(deadline):
		m.effects.alarm = deadline // it moved while the timer fired
	case deadline.Equal(m.hold.expires):
		m.end(m.expired())
	case m.renewal.refusal != nil:
		m.end(fmt.Errorf("%w: %q could not be renewed: %w", ErrLost, m.lock, m.renewal.refusal))
	default:
		m.end(fmt.Errorf("%w: %q could not be renewed in time", ErrLost, m.lock))
	}
}

func (m *transition) end(cause error) {
	// With no reply to the Acquire, it may not even have reached the store yet.
	m.mayBeInFlight = m.mayBeInFlight || m.phase == Joining
	m.phase, m.cause = Ended, cause
	// A grant that ends in the step which brought it never reached the caller.
	m.effects.watchers, m.effects.lost = m.watchers, m.effects.was == Holding && m.wasLost()
}

// wasLost reports whether a hold ended by none of the client's doing.
func (m *machine) wasLost() bool {
	return !m.hold.granted.IsZero() && !errors.Is(m.cause, context.Canceled) && !errors.Is(m.cause, ErrClosed)
}

func (m *transition) startRelease() {
	// The goroutine that ended the request may not have told the watchers yet, and
	// the next holder must not start before they know.
	m.effects.watchers = m.watchers
	if m.release != releaseDue && m.release != releaseUnconfirmed {
		return
	}
	fx := &m.effects
	fx.release, fx.again, fx.mayBeInFlight, fx.matters = true, m.release == releaseUnconfirmed, m.mayBeInFlight, m.liveness
	fx.withdrawal = m.hold.granted.IsZero()
	if m.hold.secret != "" { // it may be detached, and then only its TTL would end it
		fx.matters += max(m.hold.wantTTL, m.status.TTL) - m.now.Sub(m.hold.granted)
	}
	m.release = releaseSent
}

func (m *transition) finishRelease(r receipt) {
	out := Released{Err: r.err, Reported: r.again || m.wasLost()}
	switch {
	case r.err != nil:
		m.release = releaseUnconfirmed
	case r.state == store.Released:
	case r.again && r.state != store.Evicted: // the earlier release has worked after all
	default:
		out.Cause = m.explain(store.Status{State: r.state, Now: r.now})
	}
	m.effects.released = out
}
