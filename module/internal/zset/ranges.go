package zset

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// page is the first stored members of a state past a place, when n were asked for.
type page struct {
	state   store.State
	after   string
	n       int
	members []string
}

// count is how many stored members of a state are before a place.
type count struct {
	state store.State
	place string
	n     int
}

// bound returns the bound that leaves out the members of a state at a place.
func bound(state store.State, place string) string { return "(" + string(state) + place }

// leaving counts the stored records of a state that have changed, and which a read must skip.
func (l *lock) leaving(state store.State) (n int) {
	for _, e := range l.changed {
		if e.was.state == state {
			n++
		}
	}
	return n
}

func (l *lock) storedPage(state store.State, after string, n int) []string {
	if n = min(n, l.stored.Count(state)); n == 0 {
		return nil
	}
	for _, p := range l.pages {
		if p.state == state && p.after == after && p.n >= n {
			return p.members
		}
	}
	members := l.key.First(bound(state, after+"!"), bound(state, "~"), n)
	mustRead(len(members) == n || after != "")
	l.pages = append(l.pages, page{state, after, n, members})
	return members
}

func (l *lock) storedRank(state store.State, place string) int {
	if l.stored.Count(state) == 0 {
		return 0
	}
	// A place near the front is mostly in a page that has been read.
	for _, p := range l.pages {
		if p.state != state || p.after != "" {
			continue
		}
		i := slices.IndexFunc(p.members, func(member string) bool { return member[1:] >= place })
		if i >= 0 {
			return i
		}
		if len(p.members) == l.stored.Count(state) {
			return len(p.members)
		}
	}
	for _, c := range l.counts {
		if c.state == state && c.place == place {
			return c.n
		}
	}
	n := l.key.Count(bound(state, ""), bound(state, place))
	l.counts = append(l.counts, count{state, place, n})
	return n
}

// loadIn returns the entry that a member of a state names.
func (l *lock) loadIn(state store.State, id string) *entry {
	e := l.load(id)
	mustRead(e.was.state == state)
	return e
}

// firstOf returns copies of the first n records.
func firstOf(found []*entry, n int, compare func(a, b *entry) int) []queue.Record {
	slices.SortFunc(found, compare)
	records := make([]queue.Record, min(n, len(found)))
	for i := range records {
		records[i] = found[i].Record
	}
	return records
}

func (l *lock) List(state store.State, after string, n int) []queue.Record {
	found := make([]*entry, 0, 4)
	for _, member := range l.storedPage(state, after, n+l.leaving(state)) {
		if _, id := cutPlace(member); len(found) < n && !l.hasChanged(id) {
			found = append(found, l.loadIn(state, id))
		}
	}
	for _, e := range l.changed {
		if e.State == state && e.Place > after {
			found = append(found, e)
		}
	}
	return firstOf(found, n, func(a, b *entry) int { return cmp.Compare(a.Place, b.Place) })
}

func (l *lock) Rank(state store.State, place string) int {
	n := l.storedRank(state, place)
	for _, e := range l.changed {
		if e.was.state == state && e.was.place < place {
			n--
		}
		if e.State == state && e.Place < place {
			n++
		}
	}
	return n
}

func (l *lock) LastBefore(state store.State, place string) (last string) {
	if l.stored.Count(state) > 0 {
		for _, member := range l.key.Last(bound(state, ""), bound(state, place), 1+l.leaving(state)) {
			if stored, id := cutPlace(member); !l.hasChanged(id) {
				last = max(last, stored)
			}
		}
	}
	for _, e := range l.changed {
		if e.State == state && e.Place < place {
			last = max(last, e.Place)
		}
	}
	return last
}

func (l *lock) At(state store.State, rank int) queue.Record {
	candidates := slices.Clone(l.changed)
	if l.stored.Count(state) > 0 {
		// Each change has moved the record by at most one rank.
		start, moved := l.key.Count("-", bound(state, "")), len(l.changed)
		for _, member := range l.key.Slice(start+max(rank-moved, 0), start+min(rank+moved, l.stored.Count(state)-1)) {
			_, id := cutPlace(member)
			candidates = append(candidates, l.loadIn(state, id))
		}
	}
	for _, e := range candidates {
		if e.State == state && l.Rank(state, e.Place) == rank {
			return e.Record
		}
	}
	return queue.Record{}
}

// deadlines returns the first n stored members that start with "d", up to a time.
func (l *lock) deadlines(by store.Time, n int) []string {
	if l.soonest == 0 || l.soonest > by {
		return nil
	}
	end := "(e"
	if by != math.MaxInt64 {
		end = string(store.AppendPadded([]byte("(d"), int64(by)+1, deadlineDigits))
	}
	return l.key.First("(d", end, n)
}

func (l *lock) Due(by store.Time, n int) []queue.Record {
	var found []*entry
	for _, member := range l.deadlines(by, n+len(l.changed)) {
		if at, id := cutDeadline(member); !l.hasChanged(id) {
			e := l.load(id)
			mustRead(e.was.deadline == at)
			found = append(found, e)
		}
	}
	for _, e := range l.changed {
		if e.State != 0 && e.Deadline() <= by {
			found = append(found, e)
		}
	}
	return firstOf(found, n, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.Deadline(), b.Deadline()), cmp.Compare(a.ID, b.ID))
	})
}

func (l *lock) NextDeadline() store.Time {
	next := store.Time(math.MaxInt64)
	for _, e := range l.changed {
		if e.State != 0 {
			next = min(next, e.Deadline())
		}
	}
	if l.soonest != 0 && !slices.ContainsFunc(l.changed, func(e *entry) bool { return e.was.deadline == l.soonest }) {
		return min(next, l.soonest)
	}
	for _, member := range l.deadlines(next, 1+len(l.changed)) {
		if at, id := cutDeadline(member); !l.hasChanged(id) {
			return at
		}
	}
	return next
}

func (l *lock) HeldBy(job string) bool {
	stored := l.stored.Held > 0
	for _, e := range l.changed {
		if e.State == store.Held && e.Job == job {
			return true
		}
		stored = stored && e.was.sharer != job
	}
	return stored && len(l.key.First("[j"+job, "[j"+job, 1)) > 0
}

func (l *lock) CountIDs(prefix string) (n int) {
	if l.stored.Records > 0 {
		n = l.key.Count("[r"+prefix, "(r"+prefix+"\x7f")
	}
	for _, e := range l.changed {
		switch stored, present := e.was.state != 0, e.State != 0; {
		case stored == present || !strings.HasPrefix(e.ID, prefix):
		case present:
			n++
		default:
			n--
		}
	}
	return n
}
