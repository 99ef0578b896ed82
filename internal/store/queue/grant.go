package queue

import (
	"github.com/queuedlock/qlock/internal/store"
)

// settle grants the lock to as much of the line as fits, and wakes the parked
// jobs that are due, and wakeAhead more after them.
func (t *txn) settle(wakeAhead int) {
	if t.result.More {
		return // the sweep is not done, so the head may be a request that has expired
	}
	t.heldUntil = 0
	absent := t.advance()
	waitsForTime := (t.Flow > 0 || t.QuarantineEnd != 0) && (absent != nil || t.heldUntil != 0)
	if absent == nil && !t.result.More {
		t.Reserved = 0
	}
	// An arrival or a park frees nothing, so those who fit beside the absent head
	// were woken before. And a job that parks must not wake itself.
	if t.arriving && !t.reserving {
		absent = nil
	}
	t.wakeNext(absent, wakeAhead)
	if !t.result.More && (t.graceExpired || t.checking) {
		t.wakeAll()
		t.graceExpired = false
	}
	t.wakePassed()
	if t.result.Upcoming = (store.Upcoming{}); waitsForTime {
		t.result.Upcoming = t.upcoming()
	}
}

// advance serves the line until its head does not fit, must wait for its time, or is a
// parked job for which the lock is then reserved. It returns that job.
func (t *txn) advance() (absent *Record) {
	for range store.Batch {
		head, ok := t.earliest(store.Waiting, store.Woken, store.Parked)
		// Nobody passes the head: light requests would starve a heavy one.
		if !ok || t.Weight+int64(head.Weight) > min(t.limit(), head.limit()) {
			return nil
		}
		if head.Job != "" && t.Held > 0 && t.storage.HeldBy(head.Job) {
			return nil
		}
		if t.heldUntil = t.turn(head, 0); t.heldUntil != 0 {
			return nil
		}
		over := t.Reserved != 0 && t.Reserved <= t.Now
		t.graceExpired = t.graceExpired || over && t.Passed > 0
		switch {
		case head.State == store.Waiting:
			t.grant(head)
		case t.staysAway(head, over):
			t.wake(head, store.Passed, true)
		default:
			if t.Reserved == 0 || over {
				t.reserve(head)
			}
			return new(head)
		}
	}
	t.result.More = true
	return nil
}

const (
	// besideShare is the share of an absent head's grace in which a job must have been woken to start ahead of it. That
	// covers a usual delivery, and keeps the rest of a long line from passing a job that stays away.
	besideShare = 16
	// maxBeside is how many a job can start ahead of, since each of them is read.
	maxBeside = 4 * store.Batch
)

// grantBeside grants the request id, of a job that has come back to its place, if only jobs are ahead of it and the
// lock has room for them all too. Jobs that are woken together come in any order. If each had to wait for the one
// before, those with no wait slot would park again, and then be late themselves.
func (t *txn) grantBeside(place Record, id string) {
	if t.Reserved == 0 || t.result.More || place.State != store.Woken || place.capacity() < 2 {
		return
	}
	r, _ := t.storage.Get(id)
	if r.State != store.Waiting {
		return
	}
	n := t.ahead(r)
	if n == 0 || n > maxBeside || t.Held > 0 && t.storage.HeldBy(r.Job) {
		return
	}
	head, _ := t.earliest(store.Waiting, store.Woken, store.Parked)
	reserved, grace := t.Reserved, head.Parking.Grace
	from := reserved.Add(-grace)
	if besideShare*place.Parking.WokenAt.Sub(from) <= grace && t.turn(r, 0) == 0 && t.rateHasRoom(r.Rate, n, from) && t.fitsBeside(r) {
		t.grant(r)
		t.Reserved = reserved
	}
}

// fitsBeside reports whether all those that r has to wait for are jobs, and could hold the lock along with it.
func (t *txn) fitsBeside(r Record) bool {
	weight, limit := t.Weight+int64(r.Weight), min(t.limit(), r.limit())
	for _, state := range []store.State{store.Waiting, store.Woken, store.Parked} {
		n := t.before(r.Place, state)
		for i, other := range t.list("", n+1, state) {
			if other.Place >= r.Place {
				break
			}
			weight, limit = weight+int64(other.Weight), min(limit, other.limit())
			if other.Job == "" || weight > limit || i == n { // in the last case, n was an estimate and too low
				return false
			}
		}
	}
	return true
}

func (t *txn) grant(r Record) {
	if t.Passed > store.Batch && t.before(r.Place, store.Passed) > store.Batch {
		t.allowWakeAll()
	}
	// With the clock as a floor, tokens keep rising after the lock has been forgotten.
	t.Token = max(t.Token+1, int64(t.Now))
	holder := r
	holder.State, holder.Grant = store.Held, store.Grant{At: t.Now, Token: t.Token}
	holder.Place = HolderPlace(r.Limit, t.Token)
	if r.Rate.Interval != 0 {
		holder.Grant.Scheduled = t.spend(r.Rate, r.Since)
	}
	t.forgetLast(r)
	t.replace(r, holder)
	t.Reserved, t.checkMoved = 0, true
	if r.ID != t.requester {
		t.notify(r)
	}
}

// reserve keeps the lock for the parked job at the head, for its grace.
func (t *txn) reserve(head Record) {
	from := t.Now
	// Once some jobs have stayed away, the rest were woken together. Counting from
	// that wake lets those who cannot come use up one grace between them.
	if head.State == store.Woken && t.Passed > 0 {
		from = head.Parking.WokenAt
	}
	t.Reserved, t.checkMoved, t.reserving = from.Add(head.Parking.Grace), true, true
	t.wake(head, store.Woken, false)
}

// staysAway reports whether the parked job at the head has had its grace. over
// says that the lock's reservation has run out.
func (t *txn) staysAway(head Record, over bool) bool {
	grace := head.Parking.Grace
	if head.State == store.Woken {
		return over || t.Reserved == 0 && t.Passed > 0 && head.Parking.WokenAt.Add(grace) <= t.Now
	}
	// A live waiter gives a few sleeping jobs one grace in all; more are left to
	// wakeAll. A job that parked during that grace has shown that it can come.
	return over && t.Waiting > 0 && t.Parked < store.Batch && head.Renewed <= t.Reserved.Add(-grace)
}
