package memstore

import (
	"cmp"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// The rules for parked jobs that do not come back, or not as they left.

const (
	// rollCallID is the id of the record of the last roll call.
	rollCallID = "!call"
	// rewakeID is the id of the record of how far wakePassed has got.
	rewakeID = "!again"
	// rollCallPause is how long that record lasts for each job that was called.
	rollCallPause = 100 * time.Millisecond
	// rollCallTimeout is when any caller may go on with a roll call that has stopped.
	rollCallTimeout = 500 * time.Millisecond
)

// reserve keeps the lock for the parked job at the head.
func (t *txn) reserve(head *request) {
	from := t.now
	// Once some have stayed away, a job's grace counts from its wake.
	if head.State == store.Woken && t.count(store.Passed) > 0 {
		from = head.Granted
	}
	t.reserved, t.stirred, t.reserving = from.Add(head.TTL), true, true
	t.wake(head, store.Woken, false)
}

// staysAway reports whether the parked job at the head has had its grace. over
// says that the lock's reservation has run out.
func (t *txn) staysAway(head *request, over bool) bool {
	if head.State == store.Woken {
		return over || t.reserved == 0 && t.count(store.Passed) > 0 && head.Granted.Add(head.TTL) <= t.now
	}
	// A live waiter gives a few sleeping jobs one grace in all; more need a roll
	// call. A job that parked during that grace has shown that it can come.
	return over && t.count(store.Waiting) > 0 && t.count(store.Parked) < store.Batch &&
		head.Renewed <= t.reserved.Add(-head.TTL)
}

// wakeMany wakes the first n sleeping jobs past the place after. If there were
// that many, it returns the place of the last.
func (t *txn) wakeMany(after string, n int) (last string) {
	jobs := t.list(after, n, store.Parked)
	for _, r := range jobs {
		t.wake(r, store.Woken, true)
	}
	if len(jobs) < n {
		return ""
	}
	return jobs[n-1].Place
}

// rollCall wakes every sleeping job after one has stayed away, so that all who
// cannot come use up one grace together. Each job that does come costs a
// delivery, so while the record of the last roll call lasts, a further one stops
// after one batch, unless someone may be held up.
//
// The record says how far the call has got. Only the caller that is told so goes
// on, since batches that several clients sent would reach the job system out of order.
func (t *txn) rollCall() {
	record := t.find(rollCallID)
	next := request{Entry: store.Entry{ID: rollCallID, State: store.Released, Renewed: t.now}}
	switch {
	case record != nil && record.About != "":
		ours := t.op.Kind == store.Tend && t.op.After == record.About
		if !ours && t.now.Sub(record.Renewed) < rollCallTimeout {
			return
		}
		next.About, next.Liveness = t.wakeMany(record.About, store.Batch), record.Liveness
	case t.lapsed:
		next.About = t.wakeMany("", store.Batch)
		left := t.count(store.Parked)
		if left == 0 || record != nil && !t.someoneHeldUp() {
			return
		}
		next.Liveness = time.Duration(left+store.Batch) * rollCallPause
	default:
		return
	}
	if record != nil {
		t.remove(record)
	}
	t.insert(&next)
	t.result.Called, t.result.More = next.About, next.About != ""
}

// someoneHeldUp reports whether a live waiter is in line or, after a whole batch
// has stayed away, a job of another queue than theirs.
func (t *txn) someoneHeldUp() bool {
	if t.count(store.Waiting) > 0 || t.count(store.Passed) <= store.Batch {
		return t.count(store.Waiting) > 0
	}
	job := t.first(store.Passed).Job
	queue := placeID(job[:strings.LastIndexByte(job, '/')+1])
	for id := range t.requests {
		if strings.HasPrefix(id, "@") && !strings.HasPrefix(id, queue) {
			return true
		}
	}
	return false
}

// wakePassed wakes jobs that were passed over again, since a wake is lost if its
// sender dies. A Tend takes the first batch, and each further one in turn.
func (t *txn) wakePassed() {
	n := 1
	if t.op.Kind == store.Tend {
		n = store.Batch
	}
	again := func(after string) (last string) {
		jobs := t.list(after, n, store.Passed)
		for _, r := range jobs {
			t.wake(r, store.Passed, true)
		}
		if len(jobs) < n {
			return ""
		}
		return jobs[n-1].Place
	}
	after := again("")
	if t.op.Kind != store.Tend || t.count(store.Passed) <= store.Batch {
		return
	}
	if record := t.find(rewakeID); record != nil {
		t.remove(record)
		after = cmp.Or(record.About, after)
	}
	t.remember(rewakeID, store.Released).About = again(after)
}

// allowRollCall lets the next roll call go through the whole line. One that
// found a job behind many absent ones was no waste.
func (t *txn) allowRollCall() {
	if record := t.find(rollCallID); record != nil && record.About == "" {
		t.remove(record)
	}
}

// recall wakes n sleeping jobs past the place after, because the job there came
// back on other terms or not at all, and they may do the same. Each that does
// recalls more, so their number grows until a batch of them is awake.
func (t *txn) recall(after string, n int64) {
	if t.count(store.Woken) < store.Batch {
		t.wakeMany(after, int(min(n, store.Batch)))
	}
}
