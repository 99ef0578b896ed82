// Package queue has the rules of a lock, as functions of its stored state, one
// operation and the time. It does no I/O and reads no clock.
//
// The rules exist twice: here, and in the Redis store's Lua, whose functions have
// the same names. A property test fails if the two differ.
//
// [Apply] is the way in. ops.go and evict.go have one function for each
// operation, rounds.go decides where a request joins the line, grant.go who gets the lock,
// flow.go and rate.go when, and wake.go which
// parked jobs are woken.
package queue

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Moment is when an operation is applied.
type Moment struct {
	Now store.Time
	// QuarantineEnd is zero, or a later time before which nothing is granted: the
	// backend may have forgotten a holder, which has stopped by then.
	QuarantineEnd store.Time
}

// Notification tells a client how its request stands after another's operation.
type Notification struct {
	Client, ID string
	Status     store.Status
}

// Apply applies op to the lock in s. The caller must keep other operations off
// that lock meanwhile, and send the notifications once the writes are permanent.
func Apply(s Storage, op store.LockOp, at Moment) (store.Result, []Notification) {
	t := txn{lock: lock{storage: s, Header: s.Header()}, Moment: at}
	t.result.State, t.result.Now = store.Absent, at.Now
	switch op := op.(type) {
	case store.Inspect:
		t.inspect(op)
	case store.LookUp:
		t.lookUp(op)
	default:
		t.change(op)
	}
	for i := range t.notifications {
		t.notifications[i].Status = t.status(t.notifications[i].ID)
	}
	return t.result, t.notifications
}

// txn is one operation at work on one lock.
type txn struct {
	lock
	Moment
	// requester is the id of the request that the reply is about. It needs no
	// notification.
	requester string
	// arriving is set for an Acquire or a Park, and checking for a Check.
	arriving, checking bool
	// wakeCursor and lead are a Check's.
	wakeCursor string
	lead       time.Duration

	result        store.Result
	notifications []Notification
	swept         store.Removed
	// requesterExpired says that the requester was a holder, and was swept just now.
	requesterExpired bool
	// checkMoved says that the first waiter may have a new time to check at.
	checkMoved bool
	// heldUntil is when the head of the line can be granted, if it only waits for its time.
	heldUntil store.Time
	// reserving says that this operation has reserved the lock for a parked job.
	reserving bool
	// graceExpired says that a job has stayed away for a whole reservation.
	graceExpired bool
}

// change applies an operation that writes.
func (t *txn) change(op store.LockOp) {
	switch op := op.(type) {
	case store.Acquire:
		t.arriving = true
		t.begin(op.ID)
		t.acquire(op)
	case store.Renew:
		t.begin(op.ID)
		t.renew()
	case store.RenewWaiters:
		t.begin("")
		t.renewWaiters(op)
	case store.Release:
		t.begin(op.ID)
		t.release(op)
	case store.Amend:
		t.begin(op.ID)
		t.amend(op)
	case store.Resume:
		t.begin(op.ID)
		t.resume(op)
	case store.Park:
		t.arriving = true
		t.begin(op.ID)
		t.park(op)
	case store.Yield:
		t.begin(op.ID)
		t.yield(op)
	case store.StandBy:
		t.begin("")
		t.standBy(op)
	case store.Enroll:
		t.begin("")
		t.enroll(op)
	case store.Pause:
		t.begin("")
		t.pause(op)
	case store.Drop:
		t.begin("")
		t.drop(op)
	case store.Evict:
		t.begin("")
		t.evict(op)
	case store.Check:
		t.checking, t.wakeCursor, t.lead = true, op.WakeCursor, op.Lead
		t.begin("")
		t.check(op)
	}
	t.forgetIdleTime()
	t.remindFirstWaiter()
	if t.Records == 0 {
		t.Arrivals, t.Hold, t.Reserved = 0, 0, 0
	}
	t.storage.SetHeader(t.Header)
}

// begin sweeps out a batch of expired requests.
func (t *txn) begin(requester string) {
	t.requester = requester
	expired := t.storage.Due(t.Now, store.Batch)
	for _, r := range expired {
		t.expire(r)
	}
	t.result.More = len(expired) == store.Batch
}

// find returns a record unless it has expired. An expiry is final, since the
// request's client may already have given it up.
func (t *txn) find(id string) (Record, bool) {
	r, ok := t.storage.Get(id)
	if ok && r.Deadline() <= t.Now {
		t.expire(r)
		return Record{}, false
	}
	return r, ok
}

func (t *txn) expire(r Record) {
	t.leave(r)
	tally(&t.swept, r)
	t.requesterExpired = t.requesterExpired || r.ID == t.requester && r.State == store.Held
}

func tally(n *store.Removed, r Record) {
	if r.State == store.Held {
		n.Holders++
	} else if !r.isTombstone() {
		n.Waiters++
	}
}

// leave removes r for good.
func (t *txn) leave(r Record) {
	if r.ID == pauseID || t.wasSlow(r) {
		t.stopCatchingUp()
	}
	t.remove(r)
	t.forgetLast(r)
	t.checkMoved = true
	if r.Grant.Leads {
		t.Previous = r.About
	}
}

// tombstone returns a record that only says what became of id.
func (t *txn) tombstone(id string, state store.State) Record {
	return Record{Entry: store.Entry{ID: id, State: state, Renewed: t.Now, Liveness: store.TombstoneTTL}}
}

// putTombstone stores what r carries under id, in place of what was there.
func (t *txn) putTombstone(id string, life time.Duration, r Record) {
	t.discard(id)
	r.ID, r.State, r.Renewed, r.Liveness = id, store.Released, t.Now, life
	t.insert(r)
}

// discard removes a tombstone, if it is there.
func (t *txn) discard(id string) {
	if r, found := t.storage.Get(id); found {
		t.remove(r)
	}
}
