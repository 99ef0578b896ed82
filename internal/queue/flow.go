package queue

import (
	"github.com/queuedlock/qlock/internal/store"
)

// A rate is kept by the generic cell rate algorithm. The lock's schedule has one time,
// when the next grant is due, and each grant moves that on by an interval. A burst lets
// a grant come so many intervals, less one, before it is due.
//
// The schedule and a pause are each a tombstone, and so lapse when they stop mattering.
// That of the schedule lapses [store.CatchUp] after the due time, and its Renewed is the
// time of the latest grant.
const rateID, pauseID = "!rate", "!pause"

// live returns a tombstone of this file unless it has lapsed. It writes nothing.
func (t *txn) live(id string) (Record, bool) {
	if t.Flow == 0 {
		return Record{}, false
	}
	r, ok := t.storage.Get(id)
	return r, ok && r.Deadline() > t.Now
}

// set has a tombstone of this file last from one time until another.
func (t *txn) set(id string, from, until store.Time) {
	if old, ok := t.storage.Get(id); ok {
		t.remove(old)
	}
	if until > t.Now {
		t.insert(Record{Entry: store.Entry{ID: id, State: store.Released, Renewed: from, Liveness: until.Sub(from)}})
	}
	t.checkMoved = true
}

// pauseEnd is zero if the lock is not paused.
func (t *txn) pauseEnd() store.Time {
	if r, ok := t.live(pauseID); ok {
		return r.Deadline()
	}
	return 0
}

// schedule returns when the next grant is due, and the time of the latest one if that
// still matters.
func (t *txn) schedule() (due, latest store.Time) {
	if r, ok := t.live(rateID); ok {
		return r.Deadline().Add(-store.CatchUp), r.Renewed
	}
	return t.Now, 0
}

// timeByRate is when rate lets a request be granted, if the next grant is due at due and
// so many come before it.
func timeByRate(rate store.Rate, due store.Time, ahead int) store.Time {
	interval := rate.Interval.Microseconds()
	turns := min(int64(ahead), store.MaxDuration.Microseconds()/interval) - int64(rate.Burst-1)
	return due + store.Time(turns*interval)
}

// turn is the time to come before which r cannot be granted, or zero. It takes those
// ahead of r to have the same rate.
func (t *txn) turn(r Record, ahead int) store.Time {
	pauseEnd := t.pauseEnd()
	at := max(pauseEnd, r.Parking.ClaimEnd)
	if r.Rate.Interval != 0 {
		due, _ := t.schedule()
		at = max(at, timeByRate(r.Rate, max(due, pauseEnd), ahead))
	}
	if at <= t.Now {
		return 0
	}
	return at
}

// overdue is by how many of r's intervals the schedule is behind.
func (t *txn) overdue(r Record) int {
	if r.Rate.Interval == 0 {
		return 0
	}
	due, _ := t.schedule()
	return int(max(t.Now.Sub(due), 0) / r.Rate.Interval)
}

// spend adds a grant to the schedule for a request that wants it from the time since, and
// returns the grant's scheduled time. That is before now if the grant comes late.
func (t *txn) spend(rate store.Rate, since store.Time) store.Time {
	due, latest := t.schedule()
	due = max(due, since)
	at := max(since, min(due, t.Now), timeByRate(rate, due, 0))
	t.set(rateID, max(latest, at), due.Add(rate.Interval+store.CatchUp))
	return at
}

// refund takes the grant of the holder r out of the schedule. Later grants stay where
// they are, so the time from r's to the latest of them cannot be had back.
func (t *txn) refund(r Record) {
	due, latest := t.schedule()
	if back := r.Rate.Interval - max(latest.Sub(r.Grant.Scheduled), 0); r.Grant.Scheduled != 0 && latest != 0 && back > 0 {
		t.set(rateID, latest, max(due.Add(-back), latest).Add(store.CatchUp))
	}
}

// wasSlow reports whether r is a holder that has kept the lock full for longer than its
// rate's interval. Where holders are mostly quicker, a little longer counts as a delay.
func (t *txn) wasSlow(r Record) bool {
	over := t.Now.Sub(r.Grant.At) - r.Rate.Interval
	return r.State == store.Held && t.Weight >= r.limit() && over > 0 && (t.Hold > r.Rate.Interval || over > store.CatchUp/4)
}

// stopCatchingUp is for when something other than the rate has held the line up. The
// grants that were missed meanwhile must not all come at once.
func (t *txn) stopCatchingUp() {
	if due, latest := t.schedule(); latest != 0 && due <= t.Now {
		t.set(rateID, 0, 0)
	}
}

func (t *txn) pause(op store.Pause) {
	was, until := t.pauseEnd(), t.Now.Add(op.For)
	if !op.AtLeast || until > was {
		t.set(pauseID, t.Now, until)
	}
	if was != 0 {
		t.stopCatchingUp()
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

// nextGrant is the time to come at which its rate lets the head be granted, or zero.
func (t *txn) nextGrant() store.Time {
	if t.Flow == 0 {
		return 0
	}
	head, _ := t.earliest(store.Waiting, store.Woken, store.Parked)
	due, _ := t.schedule()
	if head.Rate.Interval == 0 || timeByRate(head.Rate, due, 0) <= t.Now {
		return 0
	}
	return timeByRate(head.Rate, due, 0)
}
