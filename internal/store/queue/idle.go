package queue

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// A look-ahead puts jobs in line that would otherwise be in their queue. If workers are lacking, they then
// wait for long although their lock is often free, and that must not use up the limits on their waits. So such
// a lock keeps a [store.IdleID] record, whose time advances while the lock is reserved for a job that is not back.

const (
	// idleFactor is how much faster than that. The time so keeps up with the clock unless the lock is
	// in use nine tenths of the time.
	idleFactor = 10
	// idleTurns is how many turns the time may be ahead, so that the next holder's does not count either.
	idleTurns = 2
	// idleMemory outlasts the longest fallback delay of a job.
	idleMemory = 2 * time.Hour
)

func (t *txn) watchIdleTime() {
	if _, found := t.find(store.IdleID); !found {
		t.setIdleTime(0)
	}
}

func (t *txn) setIdleTime(at store.Time) {
	idle := t.tombstone(store.IdleID, store.Released)
	idle.Since, idle.Liveness = at, idleMemory
	t.insert(idle)
}

// noteIdleTime is for a job that has come back to its place.
func (t *txn) noteIdleTime(place Record) {
	waited := place.Parking.Grace // for a job that was passed over
	if place.State == store.Woken && t.Reserved != 0 {
		waited -= min(t.Reserved.Sub(t.Now), waited)
	} else if place.State != store.Passed {
		return
	}
	if idle, found := t.find(store.IdleID); found {
		t.remove(idle)
		t.setIdleTime(min(max(idle.Since, place.Since).Add(idleFactor*waited), t.Now.Add(idleTurns*t.Hold)))
	}
}

func (t *txn) forgetIdleTime() {
	if t.Held+t.Waiting+t.jobs() > 0 || t.Records == t.Flow {
		return
	}
	if idle, found := t.storage.Get(store.IdleID); found {
		t.remove(idle)
	}
}
