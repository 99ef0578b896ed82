package memstore

import (
	"cmp"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// run applies an operation that may change the lock.
func (t *txn) run() {
	t.sweep()
	switch t.op.Kind {
	case store.Acquire:
		t.acquire()
	case store.Renew:
		t.renew(t.find(t.op.ID))
	case store.Release:
		t.release()
	case store.Amend:
		t.amend()
	case store.Resume:
		t.resume()
	case store.Park:
		t.park()
	case store.Drop:
		t.drop()
	case store.Yield:
		t.yield()
	case store.Evict:
		t.evict()
	default:
		t.settle(t.op.Ahead)
		t.result.Removed = t.swept
		t.census()
	}
	t.nudge()
	if len(t.requests) == 0 {
		t.arrivals, t.hold, t.reserved = 0, 0, 0
	}
}

func placeID(job string) string { return "@" + job }

// parkedByOp returns the place of the op's job if the op's request parked it.
func (t *txn) parkedByOp() *request {
	if r := t.find(placeID(t.op.Job)); r != nil && r.Marker == t.op.ID {
		return r
	}
	return nil
}

func (t *txn) acquire() {
	op := t.op
	if r := t.find(op.ID); r != nil {
		t.renew(r) // a replay
		return
	}
	if t.parkedByOp() != nil {
		t.settle(0) // a copy that arrived after its own Park
		t.result.State = store.Parked
		return
	}
	r := &request{Entry: store.Entry{
		ID: op.ID, State: store.Waiting, Client: op.Client, Job: op.Job, About: op.About, Since: t.now, Renewed: t.now,
		Liveness: op.Liveness, TTL: op.TTL, Weight: op.Weight, Limit: op.Limit,
	}}
	place := t.find(placeID(op.Job))
	if place != nil {
		t.leave(place)
		r.Place, r.Since, r.invited = place.Place, place.Since, place.invited
	} else {
		priority := op.Priority
		if op.Try {
			priority = -store.MaxPriority
		}
		t.arrivals++
		r.Place = fmt.Sprintf("%03d%012d", store.MaxPriority-priority, t.arrivals)
	}
	rank := r.Place // a grant changes it
	t.insert(r)
	t.settle(0)
	if place != nil && r.capacity() > place.capacity() {
		t.recall(rank, r.capacity())
	}

	if r.State == store.Waiting && place == nil {
		switch {
		case op.Try:
			t.turnAway(r, store.Busy)
			return
		case op.Room != 0 && t.count(line...) >= op.Room && !twins(t.first(store.Waiting), r):
			t.turnAway(r, store.Full)
			return
		case op.Shuffle != 0:
			t.shuffle(r)
		}
	}
	t.result.Status = t.status(r)
}

// twins reports whether a and b are two deliveries of one job.
func twins(a, b *request) bool { return a != b && a.Job != "" && a.Job == b.Job }

// turnAway removes the waiter r and says what stood in its way.
func (t *txn) turnAway(r *request, state store.State) {
	t.result.State, t.result.Ahead = state, t.ahead(r)
	if holder := t.first(store.Held); holder != nil {
		t.result.Entries = []store.Entry{holder.Entry}
	}
	t.leave(r)
	t.settle(0)
}

// shuffle is one step of Fisher-Yates. It never moves a request that asked
// for arrival order.
func (t *txn) shuffle(r *request) {
	r.shuffled = true
	from := t.before(store.Waiting, r.Place[:3])
	n := t.before(store.Waiting, r.Place) - from + 1
	other := t.states[store.Waiting][from+int(int64(t.op.Shuffle)%int64(n))]
	if other == r || !other.shuffled {
		return
	}
	t.remove(r)
	t.remove(other)
	r.Place, other.Place = other.Place, r.Place
	t.insert(r)
	t.insert(other)
	t.settle(0)
}

func (t *txn) renew(r *request) {
	if r != nil && !r.remembered() {
		t.remove(r)
		r.Renewed = t.now
		t.insert(r)
	}
	t.settle(0)
	t.result.Status = t.status(r)
}

func (t *txn) release() {
	r := t.find(t.op.ID)
	switch {
	case r == nil:
	case r.remembered():
		t.result.State = r.State
	case r.State == store.Held:
		t.leave(r)
		t.result.State = store.Released
		held := max(t.now.Sub(r.Granted), time.Microsecond)
		if t.hold == 0 {
			t.hold = held
		}
		t.hold = ((3*t.hold + held) / 4).Truncate(time.Microsecond)
	default:
		t.turnAway(r, store.Released)
	}
	if t.op.Unsure && t.requests[t.op.ID] == nil {
		t.remember(t.op.ID, store.Released)
	}
	t.settle(t.op.Ahead)
}

func (t *txn) remember(id string, state store.State) *request {
	r := &request{Entry: store.Entry{ID: id, State: state, Renewed: t.now, Liveness: store.Memory}}
	t.insert(r)
	return r
}

func (t *txn) amend() {
	op := t.op
	r := t.find(op.ID)
	if r != nil && r.State == store.Held {
		t.remove(r)
		if r.TTL != 0 && op.TTL > r.TTL {
			r.Extensions++
		}
		r.TTL, r.Reentries, r.Leads = max(r.TTL, op.TTL), max(r.Reentries, op.Reentries), r.Leads || op.Lead
		if op.Secret != "" {
			r.secret, r.Detached = op.Secret, true
		}
		t.insert(r)
		t.stirred = true
		if r.Client != op.Client {
			t.tell(r)
		}
	}
	t.settle(0)
	t.result.Status = t.status(r)
}

func (t *txn) resume() {
	r := t.find(t.op.ID)
	if r == nil || !r.Detached || r.secret != t.op.Secret {
		t.renew(nil)
		return
	}
	r.Client = t.op.Client
	t.renew(r)
}

func (t *txn) park() {
	op := t.op
	r := t.find(op.ID)
	if r != nil && r.State == store.Waiting {
		if old := t.find(placeID(op.Job)); old != nil {
			t.leave(old)
		}
		t.leave(r)
		r.ID, r.State, r.Renewed, r.Liveness, r.TTL = placeID(op.Job), store.Parked, t.now, op.Keep, op.Grace
		r.Marker, r.atTurn, r.invited, r.shuffled = op.ID, op.AtTurn, false, false
		t.insert(r)
	}
	if t.parkedByOp() == nil {
		t.renew(r) // granted or gone in the meantime
		return
	}
	t.settle(0)
	t.result.State = store.Parked
}

func (t *txn) drop() {
	r := t.parkedByOp()
	if r == nil {
		t.settle(0)
		return
	}
	t.leave(r)
	t.settle(0)
	t.recall(r.Place, 2)
}

func (t *txn) yield() {
	r, other := t.find(t.op.ID), t.find(t.op.To)
	inPlay := other != nil && (other.State == store.Waiting || other.State == store.Woken || other.State == store.Parked)
	if r == nil || r.State != store.Waiting || !inPlay || other.Place >= r.Place {
		t.renew(r)
		return
	}
	t.leave(r)
	t.settle(0)
	t.result.State = store.Released
}

func (t *txn) evict() {
	// A replay must not evict the successor, so the outcome is remembered.
	memo := t.find(t.op.ID)
	if memo == nil {
		memo = t.evictBatch()
	}
	t.settle(0)
	t.result.Token, t.result.Next = memo.Token, memo.About
	t.result.Removed = store.Removed{Holders: memo.Extensions, Waiters: memo.Reentries}
}

// evictBatch evicts, and returns the record of what it did.
func (t *txn) evictBatch() *request {
	const holderPlace = 29 // a holder's place is longer than a waiter's
	op := t.op
	last, joined, after := cmp.Or(op.Token, t.token), cmp.Or(op.JoinedBy, t.now), op.After
	var batch []*request
	if op.Line && len(after) != holderPlace {
		batch, after = t.list(after, store.Batch, line...), ""
	}
	batch = append(batch, t.list(after, store.Batch-len(batch), store.Held)...)
	var n store.Removed
	for _, r := range batch {
		holds := r.State == store.Held
		if holds && r.Token >= op.FirstToken && r.Token <= last || !holds && r.Since <= joined {
			tally(&n, r)
			t.expel(r)
		}
	}
	memo := t.remember(op.ID, store.Released)
	memo.Token, memo.Extensions, memo.Reentries = last, n.Holders, n.Waiters
	if len(batch) == store.Batch {
		memo.About = batch[store.Batch-1].Place
	}
	return memo
}

func (t *txn) expel(r *request) {
	if r.State != store.Held && r.State != store.Waiting {
		t.wake(r, store.Woken, true) // the job is not lost: it comes back and lines up anew
		t.leave(r)
		return
	}
	t.leave(r)
	if r.Leads {
		t.previous = "" // it may not have heard yet, so its successor must take care
	}
	t.notices = append(t.notices, notice{r.Client, t.remember(r.ID, store.Evicted)})
}

func (t *txn) inspect() {
	var list []*request
	switch r := t.requests[t.op.ID]; {
	case t.op.ID != "":
		if r != nil && !r.remembered() {
			list = append(list, r)
		}
	case t.op.Line:
		list = t.list(t.op.After, t.op.Count, line...)
	default:
		list = t.list(t.op.After, t.op.Count, store.Held)
	}
	for _, r := range list {
		t.result.Entries = append(t.result.Entries, r.Entry)
	}
	t.census()
}

func (t *txn) census() {
	t.result.Census = store.Census{
		Holders: t.count(store.Held), Waiting: t.count(store.Waiting),
		Parked:   t.count(store.Parked, store.Woken, store.Passed),
		Reserved: t.reserved, Token: t.token, Previous: t.previous,
	}
}
