package queue

import "github.com/queuedlock/qlock/internal/store"

// pauseID is the tombstone that has a pause, and so expires at its end.
const pauseID = "!pause"

// FlowIDs are the records that most operations read while a lock has a [Header.Flow].
func FlowIDs() []string { return []string{pauseID, rateID} }

// live returns the tombstone of a pause or a schedule unless it has expired. It writes nothing.
func (t *txn) live(id string) (Record, bool) {
	if t.Flow == 0 {
		return Record{}, false
	}
	r, ok := t.storage.Get(id)
	return r, ok && r.Deadline() > t.Now
}

// set replaces a tombstone that keeps some of the lock's own state. It lasts from its
// Renewed until the given time.
func (t *txn) set(e store.Entry, until store.Time) {
	t.unset(e.ID)
	if until > t.Now {
		e.State, e.Liveness = store.Released, until.Sub(e.Renewed)
		t.insert(Record{Entry: e})
	}
}

func (t *txn) unset(id string) {
	t.discard(id)
	t.checkMoved = true
}

// pauseEnd is zero if the lock is not paused.
func (t *txn) pauseEnd() store.Time {
	if r, ok := t.live(pauseID); ok {
		return r.Deadline()
	}
	return 0
}

// turn is the time to come before which r cannot be granted, or zero. It takes those
// ahead of r to have the same rate.
func (t *txn) turn(r Record, ahead int) store.Time {
	pauseEnd := max(t.pauseEnd(), t.QuarantineEnd)
	at := max(pauseEnd, r.Parking.ClaimEnd)
	if r.Rate.Interval != 0 {
		at = max(at, timeByRate(r.Rate, max(t.schedule(r.Rate).due, pauseEnd), ahead))
	}
	if at <= t.Now {
		return 0
	}
	return at
}

func (t *txn) pause(op store.Pause) {
	was, until := t.pauseEnd(), t.Now.Add(op.For)
	if !op.AtLeast || until > was {
		t.set(store.Entry{ID: pauseID, Renewed: t.Now}, until)
	}
	if was != 0 {
		t.stopCatchingUp()
	}
	if was != 0 || op.For > 0 {
		t.stopIdleTime(was == 0)
	}
	t.settle(0)
}

// upcoming returns the first sleeping job if its time is still to come.
func (t *txn) upcoming() store.Upcoming {
	if r, ok := t.earliest(store.Parked); ok {
		if at := t.turn(r, t.ahead(r)); at != 0 {
			return store.Upcoming{Job: r.Job, At: at}
		}
	}
	return store.Upcoming{}
}
