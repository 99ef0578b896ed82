package queue

import "github.com/queuedlock/qlock/internal/store"

// notify has r's client told how r stands once the operation is over.
func (t *txn) notify(r Record) {
	t.notifications = append(t.notifications, Notification{Client: r.Client, ID: r.ID})
}

// remindFirstWaiter tells the first waiter when to check on the lock, if that is
// before its next renewal. A holder that hangs or a job that stays away sends no
// release, so somebody has to ask.
func (t *txn) remindFirstWaiter() {
	if !t.checkMoved {
		return
	}
	if r, ok := t.earliest(store.Waiting); ok && r.ID != t.requester && t.nextCheck().Sub(r.Renewed)*2 < r.Liveness {
		t.notify(r)
	}
}

// nextCheck is the next time at which the lock can change with nobody's doing.
func (t *txn) nextCheck() store.Time {
	next := t.storage.NextDeadline()
	for _, end := range []store.Time{t.Reserved, t.heldUntil} {
		if end != 0 {
			next = min(next, end)
		}
	}
	return next
}

func (t *txn) status(id string) store.Status {
	s := store.Status{State: store.Absent, Now: t.Now}
	r, ok := t.storage.Get(id)
	if !ok {
		return s
	}
	s.State = r.State
	switch r.State {
	case store.Held:
		s.Token, s.Granted, s.TTL, s.Detached = r.Grant.Token, r.Grant.At, r.TTL, r.Grant.Detached
	case store.Waiting:
		s.Ahead, s.First = t.ahead(r), t.before(r.Place, store.Waiting) == 0
		s.Turn, s.Paused = t.turn(r, s.Ahead), t.pauseEnd() != 0
		s.WokenEarly, s.Check = r.WokenEarly, t.nextCheck()
	default:
		return s
	}
	s.Since, s.Hold, s.Asleep = r.Since, t.Hold, t.Parked
	return s
}

func (t *txn) inspect(op store.Inspect) {
	states := []store.State{store.Held}
	if op.Line {
		states = line
	}
	for _, r := range t.list(op.After, op.Count, states...) {
		t.result.Entries = append(t.result.Entries, r.Entry)
	}
	t.census()
}

func (t *txn) lookUp(op store.LookUp) {
	if r, ok := t.storage.Get(op.ID); ok && (!r.isTombstone() || r.ID == store.IdleID) {
		t.result.Entries = []store.Entry{r.Entry}
	}
	t.census()
}

func (t *txn) census() {
	t.result.Census = store.Census{
		Holders: t.Held, Waiting: t.Waiting, Parked: t.jobs(), Reserved: t.Reserved, Token: t.Token, Previous: t.Previous,
		PauseEnd: t.pauseEnd(), NextGrant: t.nextGrant(),
	}
}
