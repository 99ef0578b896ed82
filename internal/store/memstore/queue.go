package memstore

import (
	"fmt"
	"slices"

	"github.com/queuedlock/qlock/internal/store"
)

// line is every state in which a request waits.
var line = []store.State{store.Waiting, store.Woken, store.Parked, store.Passed}

// txn is one operation at work on one lock.
type txn struct {
	*lock
	op      *store.Op
	now     store.Time
	result  store.Result
	notices []notice
	swept   store.Removed
	// stirred is set when the first waiter may have a new time to check at.
	stirred bool
	// reserving is set once this operation has reserved the lock.
	reserving bool
	// lapsed is set when a job has stayed away for a whole reservation.
	lapsed bool
}

// notice tells a client of a request, as it stands when the operation is over.
type notice struct {
	client  string
	request *request
}

// sweep removes a batch of lapsed requests.
func (t *txn) sweep() {
	for range store.Batch {
		if len(t.deadlines) == 0 || t.find(t.deadlines[0].ID) != nil {
			return
		}
	}
	t.result.More = true
}

// find returns the request id unless it has lapsed, which nothing can undo.
func (t *txn) find(id string) *request {
	r := t.requests[id]
	if r == nil || r.Deadline() > t.now {
		return r
	}
	t.leave(r)
	tally(&t.swept, r)
	if t.op.Kind == store.Release && id == t.op.ID && r.State == store.Held {
		t.result.State = store.Released // nobody was granted in its stead
	}
	return nil
}

func tally(n *store.Removed, r *request) {
	if r.State == store.Held {
		n.Holders++
	} else if !r.remembered() {
		n.Waiters++
	}
}

// leave removes r for good.
func (t *txn) leave(r *request) {
	t.remove(r)
	t.stirred = true
	if r.Leads {
		t.previous = r.About
	}
}

// settle grants the lock to as much of the line as fits, and wakes the parked
// jobs that are due, so that the first ahead of the line are awake.
func (t *txn) settle(ahead int) {
	if t.result.More {
		return // the head may be dead, and the sweep has to say so first
	}
	absent := t.advance()
	if absent == nil && !t.result.More {
		t.reserved = 0
	}
	// Coming and parking free nothing, and a job that parks must not wake itself.
	if !t.reserving && (t.op.Kind == store.Acquire || t.op.Kind == store.Park) {
		absent = nil
	}
	t.wakeNext(absent, ahead)
	if !t.result.More && (t.lapsed || t.op.Kind == store.Tend) {
		t.rollCall()
		t.lapsed = false
	}
	t.wakePassed()
}

// advance serves the line until its head does not fit, or is a parked job for
// which the lock is then reserved. It returns that job.
func (t *txn) advance() (absent *request) {
	for range store.Batch {
		head := t.first(store.Waiting, store.Woken, store.Parked)
		// Nobody passes the head: light requests would starve a heavy one.
		if head == nil || t.weight+int64(head.Weight) > min(t.limit(), head.limit()) {
			return nil
		}
		if head.Job != "" && slices.ContainsFunc(t.states[store.Held], func(r *request) bool { return twins(r, head) }) {
			return nil
		}
		over := t.reserved != 0 && t.reserved <= t.now
		t.lapsed = t.lapsed || over && t.count(store.Passed) > 0
		switch {
		case head.State == store.Waiting:
			t.grant(head)
		case t.staysAway(head, over):
			t.wake(head, store.Passed, true)
		default:
			if t.reserved == 0 || over {
				t.reserve(head)
			}
			return head
		}
	}
	t.result.More = true
	return nil
}

func (t *txn) grant(r *request) {
	if t.before(store.Passed, r.Place) > store.Batch {
		t.allowRollCall()
	}
	t.remove(r)
	t.token = max(t.token+1, int64(t.now))
	r.State, r.Token, r.Granted = store.Held, t.token, t.now
	r.Place = fmt.Sprintf("%013d%016d", r.limit(), r.Token)
	t.insert(r)
	t.reserved, t.stirred = 0, true
	if r.ID != t.op.ID {
		t.tell(r)
	}
}

// wakeNext wakes the parked jobs that would be granted along with the absent
// head, then those among the first ahead of the line.
func (t *txn) wakeNext(absent *request, ahead int) {
	for range store.Batch {
		r := t.first(store.Parked)
		if r == nil {
			return
		}
		awake := t.before(store.Waiting, r.Place) + t.before(store.Woken, r.Place)
		due := absent != nil &&
			t.weight+int64(awake)*int64(absent.Weight)+int64(r.Weight) <= min(t.limit(), absent.limit(), r.limit())
		if !due {
			if awake >= ahead || r.atTurn {
				return
			}
			r.invited = true
		}
		t.wake(r, store.Woken, false)
	}
}

// wake moves the parked job r to a state, and has it woken unless it just was.
func (t *txn) wake(r *request, state store.State, bulk bool) {
	t.remove(r)
	if r.State == store.Parked || t.now.Sub(r.Granted)*2 >= r.TTL {
		r.Granted = t.now
		t.result.Wakes = append(t.result.Wakes, store.Wake{Job: r.ID[1:], Marker: r.Marker, Client: r.Client, Since: r.Since, Bulk: bulk})
	}
	r.State = state
	t.insert(r)
}

// nudge tells the first waiter when to check, if that is before its next
// renewal: no release will come from a holder that hangs or a job that stays away.
func (t *txn) nudge() {
	r := t.first(store.Waiting)
	if t.stirred && r != nil && r.ID != t.op.ID && t.check().Sub(r.Renewed)*2 < r.Liveness {
		t.tell(r)
	}
}

func (t *txn) check() store.Time {
	next := t.deadlines[0].Deadline()
	if t.reserved != 0 {
		return min(next, t.reserved)
	}
	return next
}

func (t *txn) tell(r *request) {
	t.notices = append(t.notices, notice{r.Client, r})
}

func (t *txn) status(r *request) store.Status {
	s := store.Status{State: store.Absent, Now: t.now}
	if r == nil {
		return s
	}
	switch s.State = r.State; r.State {
	case store.Held:
		s.Token, s.Granted, s.TTL, s.Detached = r.Token, r.Granted, r.TTL, r.Detached
	case store.Waiting:
		s.Ahead, s.First = t.ahead(r), t.before(store.Waiting, r.Place) == 0
		s.Invited, s.Check = r.invited, t.check()
	default:
		return s
	}
	s.Since, s.Hold, s.Asleep = r.Since, t.hold, t.count(store.Parked)
	return s
}

func (t *txn) ahead(r *request) int {
	return t.before(store.Waiting, r.Place) + t.before(store.Woken, r.Place) + t.before(store.Parked, r.Place)
}
