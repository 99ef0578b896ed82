package sqlstore

import (
	"math"

	"github.com/queuedlock/qlock/internal/store"
)

// A database keeps a deleted row in its indexes while any snapshot may see it, as that of a backup does
// for hours. A line leaves such rows at the front of both its indexes, just where every operation reads.
// So the lock's own row says where the live ones start.

// states are those in which a record has a place.
var states = [...]store.State{store.Held, store.Waiting, store.Parked, store.Woken, store.Passed, store.Elsewhere}

// floors bound a lock's rows from below. The zero value says nothing.
type floors struct {
	// soonest is no later than any deadline.
	soonest store.Time
	// before has, for each of the states, a text that sorts before all its places.
	before [len(states)]string
}

// floors returns those of the rows that the commit leaves.
func (l *lock) floors() (f floors) {
	if l.header.Records == 0 {
		return f
	}
	if f.soonest = l.deadlinesTo; l.whole {
		f.soonest = math.MaxInt64
	}
	for _, r := range l.known.Due(math.MaxInt64, 1) {
		f.soonest = min(f.soonest, r.Deadline())
	}
	if l.header.Records <= l.txn.store.wholeLocks {
		return f // it is read by deadline alone
	}
	for i, state := range states {
		before := l.placesTo[state]
		if l.whole {
			before = pastAll
		}
		for _, r := range l.known.List(state, "", 1) {
			last := len(r.Place) - 1
			before = min(before, r.Place[:last]+string(r.Place[last]-1))
		}
		if before != pastAll {
			f.before[i] = before
		}
	}
	return f
}
