package queue

import (
	"cmp"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// A rate is kept by the generic cell rate algorithm. The lock's schedule has one time,
// when the next grant is due, and each grant moves that on by an interval. A burst lets
// a grant come so many intervals, less one, before it is due.
//
// A grant that comes late would crowd those after it, so the schedule moves by its delay.
// Under a fast rate that would lose most turns, since jobs are fetched in groups. There the
// schedule moves only a second later. The grants in between catch up, and yet no second
// has more than its share.
const (
	// fastInterval is the least interval of a rate that is not fast.
	fastInterval = 100 * time.Millisecond
	// rateWindow is the span over which a fast rate is kept.
	rateWindow = time.Second
)

// rateID is the tombstone that has the schedule. It expires [store.CatchUp] after the due
// time, when it has stopped mattering.
const rateID = "!rate"

// schedule is the state of a lock's rate.
type schedule struct {
	// rate is that of the latest grant. It is zero if the stored schedule does not say.
	rate store.Rate
	// due is when the next grant is due, and latest is the time of the latest one, or zero.
	due, latest store.Time
	// delay is how far the schedule has to move once it reaches moveAt.
	delay  time.Duration
	moveAt store.Time
}

func (t *txn) storedSchedule() schedule {
	r, ok := t.live(rateID)
	if !ok {
		return schedule{due: t.Now}
	}
	return schedule{rate: r.Rate, due: r.Deadline().Add(-store.CatchUp), latest: r.Renewed, delay: r.TTL, moveAt: r.Since}
}

func (t *txn) saveSchedule(s schedule) {
	t.set(store.Entry{ID: rateID, Rate: s.rate, Renewed: s.latest, TTL: s.delay, Since: s.moveAt}, s.due.Add(store.CatchUp))
}

// schedule returns the schedule as a request with the given rate sees it. If the rate has
// changed, as much of the burst is used up as before, and it refills at the new rate.
func (t *txn) schedule(rate store.Rate) schedule {
	s := t.storedSchedule()
	if s.latest != 0 && s.rate != rate {
		// These are floats because Lua's numbers are.
		used := float64(s.due-s.latest) / float64(cmp.Or(s.rate.Interval, rate.Interval).Microseconds())
		refill := store.Time(min(used, float64(rate.Burst)) * float64(rate.Interval.Microseconds()))
		s.due = max(s.latest+refill, min(s.due, t.Now))
	}
	s.rate = rate
	return s
}

// timeByRate is when rate lets a request be granted, if the next grant is due at due and
// so many come before it.
func timeByRate(rate store.Rate, due store.Time, ahead int) store.Time {
	interval := rate.Interval.Microseconds()
	turns := min(int64(ahead), store.MaxDuration.Microseconds()/interval) - int64(rate.Burst-1)
	return due + store.Time(turns*interval)
}

// rateHasRoom reports whether the time has come for a request behind so many, the first of which has had its
// turn since from. A fast rate counts the times that have gone unused since then, even if the schedule has
// dropped them. Any other does not catch up, so there they must all fit the burst.
func (t *txn) rateHasRoom(rate store.Rate, ahead int, from store.Time) bool {
	if rate.Interval == 0 {
		return true
	}
	due := t.schedule(rate).due
	if rate.Interval < fastInterval {
		return timeByRate(rate, min(due, from), ahead) <= t.Now
	}
	return timeByRate(rate, max(due, t.Now), ahead) <= t.Now
}

// overdue is by how many of r's intervals the schedule is behind.
func (t *txn) overdue(r Record) int {
	if r.Rate.Interval == 0 {
		return 0
	}
	return int(max(t.Now.Sub(t.schedule(r.Rate).due), 0) / r.Rate.Interval)
}

// spend adds a grant to the schedule for a request that wants it from the time since, and
// returns the grant's scheduled time. That is before now if the grant comes late.
func (t *txn) spend(rate store.Rate, since store.Time) store.Time {
	s := t.schedule(rate)
	due := max(s.due, since)
	at := max(since, min(due, t.Now), timeByRate(rate, due, 0))

	// Time in which nobody asked has moved the schedule already.
	s.delay = max(s.delay-due.Sub(s.due), t.Now.Sub(due)-store.Jitter, 0)
	s.due, s.latest = due.Add(rate.Interval), max(s.latest, at)
	s.moveAt = cmp.Or(s.moveAt, due.Add(rateWindow))
	if s.delay == 0 || s.due >= s.moveAt || rate.Interval >= fastInterval {
		s.due, s.delay, s.moveAt = s.due.Add(s.delay), 0, 0
	}
	t.saveSchedule(s)
	return at
}

// refund takes the grant of the holder r out of the schedule. Later grants stay where
// they are, so the time from r's to the latest of them cannot be had back.
func (t *txn) refund(r Record) {
	if r.Grant.Scheduled == 0 {
		return
	}
	s := t.schedule(r.Rate)
	if back := r.Rate.Interval - max(s.latest.Sub(r.Grant.Scheduled), 0); s.latest != 0 && back > 0 {
		s.due = max(s.due.Add(-back), s.latest)
		t.saveSchedule(s)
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
	s := t.storedSchedule()
	switch {
	case s.latest == 0, s.due > t.Now:
	case s.due.Add(s.delay) > t.Now:
		t.saveSchedule(schedule{rate: s.rate, due: s.due.Add(s.delay), latest: s.latest})
	default:
		t.unset(rateID)
	}
}

// nextGrant is the time to come at which its rate lets the head be granted, or zero.
func (t *txn) nextGrant() store.Time {
	if t.Flow == 0 {
		return 0
	}
	head, _ := t.earliest(store.Waiting, store.Woken, store.Parked)
	if head.Rate.Interval == 0 {
		return 0
	}
	if at := timeByRate(head.Rate, t.schedule(head.Rate).due, 0); at > t.Now {
		return at
	}
	return 0
}
