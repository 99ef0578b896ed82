package memstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// noLimit stands for a limit of zero, and sorts after every real one.
const noLimit = 9_999_999_999_999

// request is a holder, a waiter, a parked job's place, or the memory of one.
// A parked job's TTL is its grace, and Granted is when it was last woken.
type request struct {
	store.Entry
	secret                    string // a detached holder's
	shuffled, atTurn, invited bool
}

func (r *request) limit() int64 { return cmp.Or(int64(r.Limit), noLimit) }

// capacity is how many requests like r can hold the lock together.
func (r *request) capacity() int64 { return r.limit() / int64(r.Weight) }

// lock is one lock's requests, by id, by state in order of place, and by
// deadline.
type lock struct {
	requests  map[string]*request
	states    map[store.State][]*request
	deadlines []*request

	token    int64
	arrivals int64
	weight   int64 // of all holders
	reserved store.Time
	hold     time.Duration
	previous string

	expires time.Time
	expiry  *time.Timer
}

func newLock() *lock {
	return &lock{requests: map[string]*request{}, states: map[store.State][]*request{}}
}

func byPlace(a, b *request) int { return cmp.Compare(a.Place, b.Place) }

func byDeadline(a, b *request) int {
	return cmp.Or(cmp.Compare(a.Deadline(), b.Deadline()), cmp.Compare(a.ID, b.ID))
}

// remembered reports whether r is only the memory of a request.
func (r *request) remembered() bool { return r.State == store.Evicted || r.State == store.Released }

func (l *lock) insert(r *request) {
	l.requests[r.ID] = r
	i, _ := slices.BinarySearchFunc(l.deadlines, r, byDeadline)
	l.deadlines = slices.Insert(l.deadlines, i, r)
	if r.remembered() {
		return
	}
	l.states[r.State] = slices.Insert(l.states[r.State], l.before(r.State, r.Place), r)
	if r.State == store.Held {
		l.weight += int64(r.Weight)
	}
}

// remove takes r out. A request changes only between a remove and an insert.
func (l *lock) remove(r *request) {
	delete(l.requests, r.ID)
	i, _ := slices.BinarySearchFunc(l.deadlines, r, byDeadline)
	l.deadlines = slices.Delete(l.deadlines, i, i+1)
	if r.remembered() {
		return
	}
	i = l.before(r.State, r.Place)
	l.states[r.State] = slices.Delete(l.states[r.State], i, i+1)
	if r.State == store.Held {
		l.weight -= int64(r.Weight)
	}
}

// before counts the requests in a state whose place comes before the given one.
func (l *lock) before(state store.State, place string) int {
	i, _ := slices.BinarySearchFunc(l.states[state], place, func(r *request, place string) int {
		return cmp.Compare(r.Place, place)
	})
	return i
}

func (l *lock) count(states ...store.State) (n int) {
	for _, state := range states {
		n += len(l.states[state])
	}
	return n
}

// first returns the request with the earliest place in any of the states.
func (l *lock) first(states ...store.State) (first *request) {
	for _, state := range states {
		if rs := l.states[state]; len(rs) > 0 && (first == nil || byPlace(rs[0], first) < 0) {
			first = rs[0]
		}
	}
	return first
}

// list returns the first n requests in any of the states past the place after.
func (l *lock) list(after string, n int, states ...store.State) (list []*request) {
	for _, state := range states {
		rest := l.states[state][l.before(state, after+"\x00"):]
		list = append(list, rest[:min(n, len(rest))]...)
	}
	slices.SortFunc(list, byPlace)
	return list[:min(n, len(list))]
}

// limit is the smallest limit among the holders, whose places start with it.
func (l *lock) limit() int64 {
	if r := l.first(store.Held); r != nil {
		return r.limit()
	}
	return noLimit
}
