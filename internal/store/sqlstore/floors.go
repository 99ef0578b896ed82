package sqlstore

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// A database keeps a deleted row in its indexes while any snapshot may see it, as that of a backup does
// for hours. A line leaves such rows at the front of both its indexes, just where every operation reads.
// So the lock's own row says where the live ones start.
// By deadline they also lie between live ones, as between a holder and the jobs that are parked behind it.

// states are those in which a record has a place.
var states = [...]store.State{store.Held, store.Waiting, store.Parked, store.Woken, store.Passed, store.Elsewhere}

// span is a range of deadlines, with both its ends.
type span struct{ from, to store.Time }

func (s span) condition() string {
	return "deadline BETWEEN " + number(s.from) + " AND " + number(s.to)
}

const (
	// Each span costs a read, so there are few, and a short gap between two is read along.
	mostSpans = 4
	leastGap  = 250 * time.Millisecond
)

// enclose returns a few spans, in order, that have all of the given ones. It leaves out the widest gaps.
func enclose(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	var joined []span
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.from.Add(-leastGap) < joined[last].to {
			joined[last].to = max(joined[last].to, s.to)
		} else {
			joined = append(joined, s)
		}
	}
	for len(joined) > mostSpans {
		narrowest := 1
		for i := 2; i < len(joined); i++ {
			if joined[i].from-joined[i-1].to < joined[narrowest].from-joined[narrowest-1].to {
				narrowest = i
			}
		}
		joined[narrowest-1].to = joined[narrowest].to
		joined = slices.Delete(joined, narrowest, narrowest+1)
	}
	return joined
}

// floors say where in the indexes a lock's rows are. The zero value says nothing.
type floors struct {
	// deadlines has every deadline in one of its spans. Those that it does not need are zero.
	deadlines [mostSpans]span
	// before has, for each of the states, a text that sorts before all its places.
	before [len(states)]string
}

func (f *floors) spans() []span {
	if f.deadlines[0] == (span{}) {
		return []span{{0, math.MaxInt64}}
	}
	return slices.DeleteFunc(slices.Clone(f.deadlines[:]), func(s span) bool { return s == span{} })
}

// floors returns those of the rows that the commit leaves.
func (l *lock) floors() (f floors) {
	if l.header.Records == 0 {
		return f
	}
	var spans []span
	if !l.whole && l.deadlinesTo != math.MaxInt64 {
		spans = append(spans, span{l.deadlinesTo, math.MaxInt64})
	}
	for _, r := range l.known.Due(math.MaxInt64, l.header.Records) {
		spans = append(spans, span{r.Deadline(), r.Deadline()})
	}
	copy(f.deadlines[:], enclose(spans))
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
