package session

import (
	"errors"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// The bounds of a waiter's pause between polls, when notifications do not arrive.
const minPoll, maxPoll = 5 * time.Millisecond, 100 * time.Millisecond

// renewal is the part of a machine that decides when it next asks the store. A
// renewal keeps a request alive, and its reply makes up for any notification
// that was lost.
type renewal struct {
	// The last renewal that was confirmed left at sent, and the store's clock then
	// read stamp or less. Local deadlines count from this pair, so they come early.
	sent  time.Time
	stamp store.Time

	due     time.Time // when the session's tick renews it
	wanted  bool      // it must be renewed as soon as it can be
	refusal error     // of the last renewal, if that was a lasting one

	checkAt  time.Time // when the request's timer has a waiter check
	mustPoll bool
	poll     time.Duration // the last pause between polls
}

func (r *renewal) confirm(sent time.Time, result *store.Result, liveness time.Duration) {
	if sent.After(r.sent) {
		// It is due at the fourth tick, a third of the timeout later.
		r.sent, r.stamp, r.due = sent, result.Now, sent.Add(tick(liveness)*7/2)
	}
	r.mustPoll, r.refusal = result.MustPoll, nil
}

func (m *transition) startRenewal() {
	// Without an answer by the second tick, it is sent again.
	m.renewal.wanted, m.renewal.due = false, m.now.Add(tick(m.liveness)*3/2)
	m.effects.renew, m.effects.urgent = true, m.effects.urgent || m.status.First
}

// onRenewalFailed has the renewal tried again at the next tick. A waiter rides out
// an outage, but gives up once refusals have cost it its place, or if the
// store has already granted nothing for that long.
func (m *transition) onRenewalFailed(e renewalFailed) {
	m.renewal.due = e.sent
	if !store.IsLastingRefusal(e.err) {
		return
	}
	m.renewal.refusal = e.err
	if m.phase == Waiting && (m.now.Sub(m.renewal.sent) > m.liveness || errors.Is(e.err, store.ErrEvicting)) {
		m.end(e.err)
	}
}

// planCheck has a waiter ask again before its next renewal, if the lock may
// come free before then without a release.
func (m *transition) planCheck() {
	status, r := &m.status, &m.renewal
	wait := status.Check.Sub(status.Now)
	if !status.First {
		// The first waiter checks on time. The others only stand in, should it be dead.
		wait = max(wait, 2*tick(m.liveness))
	}
	if r.mustPoll {
		longest := maxPoll
		if m.hold.wantTTL > 0 {
			// Its TTL counts from the grant, which it must not sleep through.
			longest = min(longest, max(m.hold.wantTTL/4, minPoll))
		}
		r.poll = min(max(2*r.poll, minPoll), longest*time.Duration(1+status.Ahead))
		wait = min(wait, r.poll)
	}
	m.checkIn(wait)
}

// checkIn plans a check. A reply can be older than a notification that overtook
// it, so a check is only ever brought forward.
func (m *transition) checkIn(wait time.Duration) {
	r, at := &m.renewal, m.now.Add(max(wait, 0)+time.Millisecond)
	if at.Before(r.due.Add(tick(m.liveness))) && (r.checkAt.IsZero() || at.Before(r.checkAt)) {
		r.checkAt, m.effects.alarm = at, at
	}
}
