package queue

import (
	"cmp"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// answer settles the lock, and replies with the requester's status.
func (t *txn) answer() {
	t.settle(0)
	t.result.Status = t.status(t.requester)
}

// findPlace returns the place of a job. Most requests are no job's, and need no read.
func (t *txn) findPlace(job string) (Record, bool) {
	if job == "" {
		return Record{}, false
	}
	return t.find(PlaceID(job))
}

// isParkedAs reports whether a job has a place with the given marker.
func (t *txn) isParkedAs(job, marker string) bool {
	r, found := t.findPlace(job)
	return found && r.Parking.Marker == marker
}

func (t *txn) acquire(op store.Acquire) {
	if _, replayed := t.find(op.ID); replayed {
		t.renew()
		return
	}
	if t.isParkedAs(op.Job, op.ID) { // a copy that arrived after its own Park
		t.settle(0)
		t.result.State = store.Parked
		return
	}
	r := t.newRequest(op.ID, op.Terms)
	place, found := t.findPlace(op.Job)
	enrolled := op.Job != "" && t.advanceIdleTime(place.State)
	if enrolled && !place.isWaitingHere() {
		place.Since = t.Now // it may only have lacked a worker for its other lock
	}
	if found {
		t.takePlace(r, place)
	} else if place.Place = t.join(r, op.Terms); place.Place == "" {
		return
	}
	if enrolled {
		r, _ = t.storage.Get(op.ID)
		t.result.Excused = r.State == store.Waiting && t.isExcused(place.State == store.Woken)
	}
	if t.result.Status = t.status(op.ID); op.Job != "" {
		t.result.Place, t.result.Missed = place.Place, place.hasMissed()
	}
}

// newRequest returns a waiter that has no place yet.
func (t *txn) newRequest(id string, terms store.Terms) Record {
	return Record{Entry: store.Entry{
		ID: id, State: store.Waiting, Client: terms.Client, Job: terms.Job, About: terms.About, Since: t.Now, Renewed: t.Now,
		Liveness: terms.Liveness, TTL: terms.TTL, Weight: terms.Weight, Limit: terms.Limit, Rate: terms.Rate,
	}}
}

// takePlace puts r, a job that has come back, where it was parked.
func (t *txn) takePlace(r, place Record) {
	t.leave(place)
	r.Place, r.Since, r.WokenEarly = place.Place, place.Since, place.WokenEarly
	t.enter(r)
	t.settle(0)
	t.grantBeside(place, r.ID)
	if r.capacity() > place.capacity() {
		t.wakeFollowers(r.Place, r.capacity())
	}
}

// join puts r in line. It returns the place that r gets, or "" if it is turned away.
func (t *txn) join(r Record, terms store.Terms) string {
	arrivals := t.Arrivals
	place := t.newPlace(terms)
	r.Place = place
	t.insert(r)
	t.settle(0)

	r, _ = t.storage.Get(r.ID)
	switch {
	case r.State != store.Waiting:
	case terms.Try:
		t.turnAway(r, store.Busy, arrivals)
		return ""
	case terms.Room != 0 && t.length(r) >= terms.Room && !t.followsItself(r):
		t.turnAway(r, store.Full, arrivals)
		return ""
	case terms.Shuffle != 0:
		t.shuffle(r, terms.Shuffle)
	default:
		t.noteLast(r)
	}
	return place
}

// length is that of the line for the [store.Terms.Room] of r, which is in it. Jobs that stand by hold nobody up, and
// may be running, so they turn no other caller away. They count for jobs, which would otherwise overfill the line.
func (t *txn) length(r Record) int {
	if r.Job == "" {
		return t.Waiting + t.jobs() - t.Elsewhere
	}
	return t.Waiting + t.jobs()
}

// followsItself reports whether the first waiter is another delivery of r's job.
func (t *txn) followsItself(r Record) bool {
	first, _ := t.earliest(store.Waiting)
	return r.Job != "" && first.Job == r.Job && first.ID != r.ID
}

// explain says what stands in the way of the waiter r.
func (t *txn) explain(r Record, state store.State) {
	t.result.State, t.result.Ahead = state, t.ahead(r)
	t.result.Turn, t.result.Paused = t.turn(r, t.result.Ahead), t.pauseEnd() != 0
	if holder, ok := t.earliest(store.Held); ok {
		t.result.Blocker = new(holder.Entry)
	}
}

// turnAway takes back the arrival of r, so that a refusal leaves no trace.
func (t *txn) turnAway(r Record, state store.State, arrivals int64) {
	t.explain(r, state)
	t.remove(r)
	t.Arrivals = arrivals
	t.settle(0)
}

// shuffle is one step of Fisher-Yates among the waiters of r's priority. It never
// moves a request that asked for arrival order.
func (t *txn) shuffle(r Record, random uint32) {
	r.Shuffled = true
	t.replace(r, r)
	from := t.before(r.Place[:3], store.Waiting)
	n := max(t.before(r.Place, store.Waiting)-from, 0) + 1
	other := t.storage.At(store.Waiting, from+int(int64(random)%int64(n)))
	if other.ID == r.ID || !other.Shuffled || other.Place[:3] != r.Place[:3] { // ranks may be estimates
		return
	}
	t.remove(r)
	t.remove(other)
	r.Place, other.Place = other.Place, r.Place
	t.insert(r)
	t.insert(other)
	t.settle(0)
}

func (t *txn) restartLiveness(id string) {
	if r, found := t.find(id); found && !r.isTombstone() {
		next := r
		next.Renewed = t.Now
		t.replace(r, next)
	}
}

func (t *txn) renew() {
	t.restartLiveness(t.requester)
	t.answer()
}

func (t *txn) renewWaiters(op store.RenewWaiters) {
	for _, id := range op.IDs {
		t.restartLiveness(id)
	}
	t.settle(0)
	for _, id := range op.IDs {
		t.result.Statuses = append(t.result.Statuses, t.status(id))
	}
}

// resignedID is the tombstone that a leader's release leaves.
const resignedID = "!resigned"

func (t *txn) release(op store.Release) {
	r, found := t.find(op.ID)
	switch {
	case t.requesterExpired:
		t.result.State = store.Released // it was late, but nobody was granted in its stead
	case !found:
	case r.isTombstone():
		t.result.State = r.State
		if r.State == store.Evicted {
			t.confirmRevocation(op.ID)
		}
	case r.State == store.Held && op.Unused:
		t.refund(r)
		t.leave(r)
		t.result.State = store.Released
	case r.State == store.Held:
		t.leave(r)
		t.result.State = store.Released
		held := max(t.Now.Sub(r.Grant.At), time.Microsecond)
		t.Hold = ((3*cmp.Or(t.Hold, held) + held) / 4).Truncate(time.Microsecond)
	default:
		t.explain(r, store.Released)
		t.leave(r)
		t.settle(0)
	}
	if r.Grant.Leads {
		// The header names the last leader, and this keeps the header.
		t.set(store.Entry{ID: resignedID, Renewed: t.Now}, t.Now.Add(store.LeaderMemory))
	}
	if op.MayBeInFlight && !r.isTombstone() {
		t.insert(t.tombstone(op.ID, store.Released))
	}
	t.settle(op.WakeAhead)
}

func (t *txn) amend(op store.Amend) {
	if r, found := t.find(op.ID); found && r.State == store.Held {
		next := r
		if r.TTL != 0 && op.TTL > r.TTL {
			next.Grant.Extensions++
		}
		next.TTL, next.Grant.Reentries = max(r.TTL, op.TTL), max(r.Grant.Reentries, op.Reentries)
		next.Grant.Leads = r.Grant.Leads || op.Lead
		if op.Secret != "" {
			next.Secret, next.Grant.Detached = op.Secret, true
		}
		if op.Reschedule && r.Rate.Interval != 0 {
			t.refund(r)
			next.Grant.Scheduled = t.spend(r.Rate, t.Now.Add(op.After))
			t.result.Scheduled = next.Grant.Scheduled
		}
		t.replace(r, next)
		t.checkMoved = true
		if r.Client != op.Client {
			t.notify(r)
		}
	}
	t.answer()
}

func (t *txn) resume(op store.Resume) {
	r, _ := t.find(op.ID)
	if !r.Grant.Detached || r.Secret != op.Secret {
		t.settle(0)
		return
	}
	next := r
	next.Client = op.Client
	t.replace(r, next)
	t.renew()
}

func (t *txn) park(op store.Park) {
	if r, _ := t.find(op.ID); r.State == store.Waiting {
		if old, found := t.findPlace(op.Job); found {
			t.leave(old)
		}
		t.leave(r)
		place := Record{Entry: r.Entry, AtTurn: op.AtTurn}
		place.ID, place.State, place.Renewed, place.Liveness, place.TTL = PlaceID(op.Job), store.Parked, t.Now, op.Keep, 0
		place.Parking = store.Parking{Marker: op.ID, Grace: op.Grace}
		t.enter(place)
	}
	if !t.isParkedAs(op.Job, op.ID) {
		t.renew() // it was granted, or has gone, in the meantime
		return
	}
	t.settle(0)
	t.result.State = store.Parked
}

func (t *txn) drop(op store.Drop) {
	r, found := t.findPlace(op.Job)
	if !found || op.Marker != "" && r.Parking.Marker != op.Marker {
		t.settle(0)
		return
	}
	t.leave(r)
	t.result.Entries = []store.Entry{r.Entry}
	t.settle(0)
	if r.State != store.Elsewhere && t.heldUntil == 0 {
		t.wakeFollowers(r.Place, 2)
	}
}

func (t *txn) yield(op store.Yield) {
	r, _ := t.find(op.ID)
	other, _ := t.find(op.To)
	stillToRun := other.State == store.Waiting || other.State == store.Woken || other.State == store.Parked
	if r.State != store.Waiting || !stillToRun || other.Place >= r.Place {
		t.renew()
		return
	}
	t.leave(r)
	t.settle(0)
	t.result.State = store.Released
}

func (t *txn) check(op store.Check) {
	t.settle(op.WakeAhead)
	t.result.Swept = t.swept
	if t.Held > 0 && t.Woken+t.Passed == 0 && t.Reserved == 0 && t.Flow == 0 && !t.result.More {
		t.result.Quiet = t.nextCheck()
	}
	t.census()
}
