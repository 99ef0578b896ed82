package queue

import (
	"cmp"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// wakeAllID and rewakeID are the ids of the tombstones that say how far
	// wakeAll and wakePassed have got. No request's id starts as they do.
	wakeAllID, rewakeID = "!all", "!again"
	// wakeAllPause is how long the first lasts for each job that was woken.
	wakeAllPause = 100 * time.Millisecond
	// wakeAllTimeout is when any caller may go on with a wakeAll that has stopped.
	wakeAllTimeout = 500 * time.Millisecond
)

// wake moves the parked job r to a state, and has it woken unless it just was.
func (t *txn) wake(r Record, state store.State, bulk bool) {
	next := r
	next.State = state
	if r.State == store.Parked || t.Now.Sub(r.Parking.WokenAt)*2 >= r.Parking.Grace {
		next.Parking.WokenAt = t.Now
		t.result.Wakes = append(t.result.Wakes, store.Wake{Job: r.Job, Marker: r.Parking.Marker, Client: r.Client, Since: r.Since, Bulk: bulk})
	}
	if next != r {
		t.replace(r, next)
	}
}

// wakeNext wakes the parked jobs that would be granted along with the absent
// head, and then those among the next wakeAhead of the line whose time is near.
func (t *txn) wakeNext(absent *Record, wakeAhead int) {
	if absent == nil && wakeAhead == 0 {
		return
	}
	for range store.Batch {
		r, ok := t.earliest(store.Parked)
		if !ok {
			return
		}
		awake := t.before(r.Place, store.Waiting, store.Woken)
		if r.Rate.Interval != 0 && awake >= r.Rate.Burst+maxBeside {
			return // a rate can be overdue by thousands, and those who could not start beside the rest would all park again
		}
		turn := t.turn(r, awake)
		fits := absent != nil && turn == 0 &&
			t.Weight+int64(awake)*int64(absent.Weight)+int64(r.Weight) <= min(t.limit(), absent.limit(), r.limit())
		if !fits {
			if wakeAhead == 0 || awake >= t.startable(absent, r)+wakeAhead || r.AtTurn || turn > t.Now.Add(t.lead) {
				return
			}
			r.WokenEarly = true
		}
		t.wake(r, store.Woken, false)
	}
}

// startable is how many jobs at the front of the line would not wait if they came now. Were they
// counted among those ahead, a lock that has once run out of awake jobs would never have any again.
func (t *txn) startable(absent *Record, r Record) int {
	if absent == nil || absent.Limit == 0 || r.Rate.Interval != 0 {
		return t.overdue(r)
	}
	return int((min(t.limit(), absent.limit()) - t.Weight) / int64(absent.Weight))
}

// wakeMany wakes the first n jobs in the state from past the place after, and
// moves them to the state to. If there were that many, it returns the last one's place.
func (t *txn) wakeMany(from, to store.State, after string, n int) (last string) {
	jobs := t.list(after, n, from)
	for _, r := range jobs {
		t.wake(r, to, true)
	}
	if len(jobs) < n {
		return ""
	}
	return jobs[n-1].Place
}

// wakeAll wakes every sleeping job after one has stayed away, so that all who
// cannot come use up one grace together. Each job that does come costs a
// delivery, so while the tombstone of the last wakeAll lasts, a further one stops
// after one batch, unless someone may be held up.
//
// Only the caller that is given the cursor goes on with the next batch, since
// batches that several clients sent would reach the job system out of order.
func (t *txn) wakeAll() {
	last, found := t.find(wakeAllID)
	next := t.tombstone(wakeAllID, store.Released)
	switch {
	case last.Cursor != "":
		if t.wakeCursor != last.Cursor && t.Now.Sub(last.Renewed) < wakeAllTimeout {
			return
		}
		next.Cursor, next.Liveness = t.wakeMany(store.Parked, store.Woken, last.Cursor, store.Batch), last.Liveness
	case t.graceExpired:
		next.Cursor = t.wakeMany(store.Parked, store.Woken, "", store.Batch)
		if t.Parked == 0 || found && !t.someoneHeldUp() {
			return
		}
		next.Liveness = time.Duration(t.Parked+store.Batch) * wakeAllPause
	default:
		return
	}
	if found {
		t.remove(last)
	}
	t.insert(next)
	t.result.WakeCursor, t.result.More = next.Cursor, next.Cursor != ""
}

// someoneHeldUp reports whether a live waiter is in line or, after a whole batch
// has stayed away, a job of another queue than theirs.
func (t *txn) someoneHeldUp() bool {
	if t.Waiting > 0 || t.Passed <= store.Batch {
		return t.Waiting > 0
	}
	absent, _ := t.earliest(store.Passed)
	queue := absent.Job[:strings.LastIndexByte(absent.Job, '/')+1]
	return t.storage.CountIDs(PlaceID(queue)) < t.jobs()
}

// allowWakeAll lets the next wakeAll go through the whole line. It is for a
// grant behind many absent jobs, which shows that the last one was no waste.
func (t *txn) allowWakeAll() {
	if last, found := t.find(wakeAllID); found && last.Cursor == "" {
		t.remove(last)
	}
}

// wakePassed wakes jobs that were passed over again, since a wake is lost if its
// sender dies. A Check takes the first batch, and each further one in turn.
func (t *txn) wakePassed() {
	if !t.checking {
		t.wakeMany(store.Passed, store.Passed, "", 1)
		return
	}
	after := t.wakeMany(store.Passed, store.Passed, "", store.Batch)
	if t.Passed <= store.Batch {
		return
	}
	last, found := t.find(rewakeID)
	if found {
		t.remove(last)
	}
	next := t.tombstone(rewakeID, store.Released)
	next.Cursor = t.wakeMany(store.Passed, store.Passed, cmp.Or(last.Cursor, after), store.Batch)
	t.insert(next)
}

// wakeFollowers wakes n sleeping jobs past the place after. The job there came
// back on other terms or not at all, and they may do the same. Each that does
// wakes more, so their number grows until a batch of them is awake.
func (t *txn) wakeFollowers(after string, n int64) {
	if t.Woken < store.Batch {
		t.wakeMany(store.Parked, store.Woken, after, int(min(n, store.Batch)))
	}
}
