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

	// blockedID names the tombstone which says that a job has had a worker and no room in the lock, or
	// that the lock was paused.
	blockedID     = "!blocked"
	blockedMemory = 2 * time.Second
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

// stopIdleTime is for a pause that begins or changes. All time counts from now on. That before
// does not, unless the lock was blocked: it may have had no more workers than it has room for.
func (t *txn) stopIdleTime() {
	idle, found := t.find(store.IdleID)
	_, blocked := t.find(blockedID)
	if found && (!blocked || idle.Since > t.Now) {
		t.setIdleTime(t.Now)
	}
	if found || blocked {
		t.noteBlocked()
	}
}

// noteBlocked outlasts a pause, so that one pause after another does not start the time anew.
func (t *txn) noteBlocked() {
	t.putTombstone(blockedID, max(t.pauseEnd(), t.Now).Sub(t.Now)+blockedMemory, Record{})
}

// isExcused is for a job that has asked, and waits. A lock with no more workers than it has room for can be
// in use all the time, but no delivery ever finds it full.
func (t *txn) isExcused(wasWoken bool) bool {
	if t.Reserved != 0 {
		_, blocked := t.find(blockedID)
		return wasWoken || !blocked
	}
	if !wasWoken { // an early wake says nothing about spare workers
		t.noteBlocked()
	}
	return false
}

func (t *txn) forgetIdleTime() {
	if t.Held+t.Waiting+t.jobs() == 0 && t.Records > t.Flow {
		t.discard(store.IdleID)
	}
}
