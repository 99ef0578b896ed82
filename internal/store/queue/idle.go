package queue

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// A look-ahead puts jobs in line that would otherwise be in their queue. If workers are lacking, they then
// wait for long although their lock is often free, and that must not use up the limits on their waits. So such
// a lock keeps a [store.IdleID] record, whose time advances while the lock is reserved for a job that is not back.

const (
	// idleFactor is how much faster than the clock it then advances, if the whole lock is free. So it
	// keeps up unless nine tenths of the lock are in use.
	idleFactor = 10
	// idleTurns is how many turns the time may be ahead, so that the next holder's does not count either.
	idleTurns = 2
	// idleMemory outlasts the longest fallback delay of a job.
	idleMemory = 2 * time.Hour

	// blockedID names the tombstone which is renewed when the lock is paused, or full for a job that has a
	// worker. Its Since is the end of that, and no job is excused for excuseDelay after its renewal.
	blockedID   = "!blocked"
	excuseDelay = 2 * time.Second
	// recoveryFactor is how much faster than the clock the time advances from the end of a pause to the
	// last grant before the next. So it keeps up if the lock passes on for half of the time.
	recoveryFactor = 2
)

func (t *txn) watchIdleTime() {
	if _, found := t.find(store.IdleID); !found {
		t.setIdleTime(0)
	}
}

func (t *txn) setIdleTime(at store.Time) {
	t.putTombstone(store.IdleID, idleMemory, Record{Entry: store.Entry{Since: at}})
}

// advanceIdleTime is for a job that is about to ask, and has a place in some state or none. It reports
// whether the lock keeps that time.
func (t *txn) advanceIdleTime(state store.State) bool {
	idle, found := t.find(store.IdleID)
	if !found {
		return false
	}
	at := idle.Since
	if state == store.Passed {
		at = max(at, t.Now)
	}
	if head, found := t.earliest(store.Woken); found && t.Reserved != 0 {
		limit := min(t.limit(), head.limit())
		waited := t.Now.Sub(max(t.Reserved.Add(-head.Parking.Grace), idle.Renewed))
		at = max(at, head.Since).Add(waited * time.Duration(idleFactor*(limit-t.Weight)/limit))
	}
	if at > idle.Since {
		t.setIdleTime(min(at, t.Now.Add(idleTurns*t.Hold)))
	}
	return true
}

// stopIdleTime is for a pause that changes, or else begins. All of a pause counts. The time in which the lock
// passed on before it does not, since the lock may have had no more workers than it has room for.
func (t *txn) stopIdleTime(begins bool) {
	idle, found := t.find(store.IdleID)
	if !found {
		return
	}
	if begins {
		at := t.lastGrant()
		if blocked, found := t.find(blockedID); found {
			at = min(at, idle.Since.Add(recoveryFactor*at.Sub(blocked.Since)))
		}
		t.setIdleTime(min(max(at, idle.Since), t.Now))
	}
	t.noteBlocked()
}

// lastGrant returns the latest among a batch of the holders, or now for a free lock.
func (t *txn) lastGrant() (at store.Time) {
	if t.Held == 0 {
		return t.Now
	}
	for _, holder := range t.storage.List(store.Held, "", store.Batch) {
		at = max(at, holder.Grant.At)
	}
	return at
}

func (t *txn) noteBlocked() {
	t.putTombstone(blockedID, idleMemory, Record{Entry: store.Entry{Since: max(t.pauseEnd(), t.Now)}})
}

// isExcused is for a job that has asked, and waits. A lock with no more workers than it has room for can be
// in use all the time, but no delivery ever finds it full.
func (t *txn) isExcused(wasWoken bool) bool {
	if wasWoken { // an early wake says nothing about spare workers
		return t.Reserved != 0
	}
	if t.Reserved == 0 {
		t.noteBlocked()
		return false
	}
	blocked, found := t.find(blockedID)
	return !found || t.Now.Sub(blocked.Renewed) >= excuseDelay
}

func (t *txn) forgetIdleTime() {
	if t.Held+t.Waiting+t.jobs() > 0 || t.Records <= t.Flow {
		return
	}
	if idle, found := t.storage.Get(store.IdleID); found {
		t.remove(idle)
		t.discard(blockedID)
	}
}
