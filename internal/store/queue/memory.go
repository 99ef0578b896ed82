package queue

import (
	"cmp"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/internal/store"
)

// Memory implements [Storage]. It has its records by id, by state in order of
// place, and in order of deadline.
type Memory struct {
	header    Header
	records   map[string]*Record
	states    map[store.State][]*Record
	deadlines []*Record
}

// NewMemory returns an unused lock.
func NewMemory() *Memory {
	return &Memory{records: map[string]*Record{}, states: map[store.State][]*Record{}}
}

func byDeadline(a, b *Record) int {
	return cmp.Or(cmp.Compare(a.Deadline(), b.Deadline()), cmp.Compare(a.ID, b.ID))
}

// Header implements [Storage].
func (l *Memory) Header() Header { return l.header }

// SetHeader implements [Storage].
func (l *Memory) SetHeader(header Header) { l.header = header }

// Get implements [Storage].
func (l *Memory) Get(id string) (Record, bool) {
	if r := l.records[id]; r != nil {
		return *r, true
	}
	return Record{}, false
}

// Put implements [Storage].
func (l *Memory) Put(r Record) {
	l.Delete(r.ID)
	l.records[r.ID] = &r
	i, _ := slices.BinarySearchFunc(l.deadlines, &r, byDeadline)
	l.deadlines = slices.Insert(l.deadlines, i, &r)
	if r.Place != "" {
		l.states[r.State] = slices.Insert(l.states[r.State], l.Rank(r.State, r.Place), &r)
	}
}

// Delete implements [Storage].
func (l *Memory) Delete(id string) {
	r := l.records[id]
	if r == nil {
		return
	}
	delete(l.records, id)
	i, _ := slices.BinarySearchFunc(l.deadlines, r, byDeadline)
	l.deadlines = slices.Delete(l.deadlines, i, i+1)
	if r.Place != "" {
		i = l.Rank(r.State, r.Place)
		l.states[r.State] = slices.Delete(l.states[r.State], i, i+1)
	}
}

// List implements [Storage].
func (l *Memory) List(state store.State, after string, n int) []Record {
	rest := l.states[state][l.Rank(state, after+"\x00"):]
	return copies(rest[:min(n, len(rest))])
}

// Rank implements [Storage].
func (l *Memory) Rank(state store.State, place string) int {
	i, _ := slices.BinarySearchFunc(l.states[state], place, func(r *Record, place string) int {
		return cmp.Compare(r.Place, place)
	})
	return i
}

// LastBefore implements [Storage].
func (l *Memory) LastBefore(state store.State, place string) string {
	if rank := l.Rank(state, place); rank > 0 {
		return l.states[state][rank-1].Place
	}
	return ""
}

// At implements [Storage].
func (l *Memory) At(state store.State, rank int) Record { return *l.states[state][rank] }

// Due implements [Storage].
func (l *Memory) Due(by store.Time, n int) []Record {
	due := 0
	for due < min(n, len(l.deadlines)) && l.deadlines[due].Deadline() <= by {
		due++
	}
	return copies(l.deadlines[:due])
}

// NextDeadline implements [Storage].
func (l *Memory) NextDeadline() store.Time { return l.deadlines[0].Deadline() }

// HeldBy implements [Storage].
func (l *Memory) HeldBy(job string) bool {
	return slices.ContainsFunc(l.states[store.Held], func(r *Record) bool { return r.Job == job })
}

// CountIDs implements [Storage].
func (l *Memory) CountIDs(prefix string) (n int) {
	for id := range l.records {
		if strings.HasPrefix(id, prefix) {
			n++
		}
	}
	return n
}

// LastDeadline returns the latest deadline of all the records, or zero without any.
func (l *Memory) LastDeadline() store.Time {
	if len(l.deadlines) == 0 {
		return 0
	}
	return l.deadlines[len(l.deadlines)-1].Deadline()
}

func copies(records []*Record) []Record {
	list := make([]Record, len(records))
	for i, r := range records {
		list[i] = *r
	}
	return list
}
