package queue

import (
	"strconv"

	"github.com/queuedlock/qlock/internal/store"
)

// Jobs that share a further lock take turns there by their main names, which are their groups. This is
// fair queueing. The number in a place is cut into rounds, and a group has at most one job in each.
// A job joins the end of the round after its group's last job or, if that is later, after the head
// of the line. So the rounds advance with the grants, and a stream of new groups starves nobody.
//
// A request with no group takes the next number, and so goes to the back.

const (
	// roundSize is how many places a round has. More groups than that spill over into the next.
	roundSize = 1000
	// Past lastRoundAt, jobs go by arrival until the line has been empty, which starts the numbers
	// anew. The rest of the twelve digits lasts for 16 years at 200 jobs a second.
	lastRoundAt = 900_000_000_000
	// backlogSearch is among how many of the first places a group's backlog is looked for.
	backlogSearch = 16
)

// LastID names the tombstone that has the place of a group's last job, for a request with an
// About and a place. Each priority has its own. It is empty if the request has no group.
func LastID(about, place string) string {
	if group := store.GroupOf(about); group != "" {
		return "!n" + place[:3] + group
	}
	return ""
}

func numberOf(place string) int64 {
	n, _ := strconv.ParseInt(place[3:], 10, 64) // it has only digits
	return n
}

// newPlace returns the place of a request that arrives.
func (t *txn) newPlace(terms store.Terms) string {
	n := t.numberInRound(terms)
	if n == 0 {
		n = t.Arrivals + 1
	}
	t.Arrivals = max(t.Arrivals, n)
	return store.PlaceOf(terms, n)
}

// numberInRound returns zero for a request that goes to the back.
func (t *txn) numberInRound(terms store.Terms) int64 {
	start := store.PlaceOf(terms, 0)
	id := LastID(terms.About, start)
	if id == "" || t.Arrivals >= lastRoundAt {
		if id != "" && t.Waiting+t.jobs() == 0 {
			t.Arrivals = 0
		}
		return 0
	}
	head := t.frontFrom(start)
	if head == "" {
		return 0
	}
	if last, found := t.find(id); found {
		head = max(head, last.Cursor)
	}
	first := (numberOf(head)/roundSize + 1) * roundSize
	for range store.Batch {
		if t.Arrivals < first+roundSize-1 {
			return max(first, t.Arrivals+1)
		}
		last := max(t.lastBefore(store.PlaceOf(terms, first+roundSize)), start)
		if n := max(first, numberOf(last)+1); n < first+roundSize {
			return n
		}
		first += roundSize
	}
	return 0
}

// frontFrom returns the place that the line has reached for the priority of start, or "" if it is empty. Jobs
// that hold nobody up may stay for long, and so count only if there are no others. But a job can also ask
// ahead of its group's backlog, from a place far back. The line has then only reached that backlog.
func (t *txn) frontFrom(start string) string {
	head := t.headFrom(start, store.Waiting, store.Woken, store.Parked)
	if head.Place == "" {
		return t.headFrom(start, store.Passed, store.Elsewhere).Place
	}
	if group := store.GroupOf(head.About); group != "" {
		ahead := min(t.before(head.Place, store.Passed, store.Elsewhere), backlogSearch)
		for _, r := range t.list(start, ahead, store.Passed, store.Elsewhere) {
			if store.GroupOf(r.About) == group {
				return min(r.Place, head.Place)
			}
		}
	}
	return head.Place
}

// headFrom returns the first request in any of the states with the priority of start, or else the zero Record.
func (t *txn) headFrom(start string, states ...store.State) Record {
	if first := t.list(start, 1, states...); len(first) > 0 && first[0].Place[:3] == start[:3] {
		return first[0]
	}
	return Record{}
}

// isFree reports whether a holder can have the place back that it had before its grant.
func (t *txn) isFree(place string) bool {
	return numberOf(place) <= t.Arrivals && t.lastBefore(place+"0") != place
}

// enter inserts r into the line.
func (t *txn) enter(r Record) {
	t.insert(r)
	t.noteLast(r)
}

// noteLast notes the place of r if it is the last of its group.
func (t *txn) noteLast(r Record) {
	id := LastID(r.About, r.Place)
	if id == "" {
		return
	}
	if last, _ := t.find(id); last.Cursor <= r.Place {
		t.putTombstone(id, r.Deadline().Sub(t.Now), Record{Cursor: r.Place})
	}
}

// forgetLast undoes noteLast for a request that leaves the line.
func (t *txn) forgetLast(r Record) {
	if r.State == store.Held || r.isTombstone() {
		return
	}
	if id := LastID(r.About, r.Place); id != "" {
		if last, found := t.storage.Get(id); found && last.Cursor == r.Place {
			t.remove(last)
		}
	}
}
