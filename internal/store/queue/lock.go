package queue

import (
	"cmp"
	"slices"

	"github.com/queuedlock/qlock/internal/store"
)

// lock is a [Storage] and its header. Every write goes through insert, remove or
// replace, which keep the header's counts true.
type lock struct {
	storage Storage
	Header
}

// line is every state in which a request waits.
var line = []store.State{store.Waiting, store.Woken, store.Parked, store.Passed, store.Elsewhere}

func (l *lock) insert(r Record) {
	l.storage.Put(r)
	l.account(&r, 1)
}

func (l *lock) remove(r Record) {
	l.storage.Delete(r.ID)
	l.account(&r, -1)
}

// replace stores next, which is old with some changes.
func (l *lock) replace(old, next Record) {
	l.account(&old, -1)
	l.insert(next)
}

func (l *lock) account(r *Record, step int) {
	l.Records += step
	if r.isFlow() {
		l.Flow += step
	}
	if count := l.counter(r.State); count != nil {
		*count += step
	}
	if r.State == store.Held {
		l.Weight += int64(step * r.Weight)
	}
}

// Count returns how many records are in a state, which is not that of a tombstone.
func (h *Header) Count(state store.State) int { return *h.counter(state) }

// counter returns the count of a state, or nil for a tombstone's.
func (h *Header) counter(state store.State) *int {
	switch state {
	case store.Held:
		return &h.Held
	case store.Waiting:
		return &h.Waiting
	case store.Parked:
		return &h.Parked
	case store.Woken:
		return &h.Woken
	case store.Passed:
		return &h.Passed
	case store.Elsewhere:
		return &h.Elsewhere
	default:
		return nil
	}
}

// jobs counts the parked jobs, asleep or not.
func (l *lock) jobs() int { return l.Parked + l.Woken + l.Passed + l.Elsewhere }

// list returns the first n records in any of the states past the place after.
func (l *lock) list(after string, n int, states ...store.State) (list []Record) {
	for _, state := range states {
		if n > 0 && l.Count(state) > 0 {
			list = append(list, l.storage.List(state, after, n)...)
		}
	}
	slices.SortFunc(list, func(a, b Record) int { return cmp.Compare(a.Place, b.Place) })
	return list[:min(n, len(list))]
}

// earliest returns the record with the first place in any of the states.
func (l *lock) earliest(states ...store.State) (Record, bool) {
	var first []Record
	for _, state := range states {
		if l.Count(state) == 0 {
			continue
		}
		if list := l.storage.List(state, "", 1); len(list) > 0 && (first == nil || list[0].Place < first[0].Place) {
			first = list
		}
	}
	if first == nil {
		return Record{}, false
	}
	return first[0], true
}

// before counts the records in any of the states that come before place.
func (l *lock) before(place string, states ...store.State) (n int) {
	for _, state := range states {
		if l.Count(state) > 0 {
			n += l.storage.Rank(state, place)
		}
	}
	return n
}

// lastBefore returns the last place of the line that is before place, or "".
func (l *lock) lastBefore(place string) (last string) {
	for _, state := range line {
		if l.Count(state) > 0 {
			last = max(last, l.storage.LastBefore(state, place))
		}
	}
	return last
}

// ahead counts those that r has to wait for. Jobs that were passed over, or wait
// elsewhere, hold nobody up.
func (l *lock) ahead(r Record) int {
	return l.before(r.Place, store.Waiting, store.Woken, store.Parked)
}

// limit is the smallest limit among the holders. Their places start with their
// limits, so the first has it.
func (l *lock) limit() int64 {
	first, _ := l.earliest(store.Held)
	return first.limit()
}
