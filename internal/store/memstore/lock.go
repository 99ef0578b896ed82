package memstore

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/queue"
	"github.com/queuedlock/qlock/internal/store"
)

// lock implements [queue.Storage]. It has its records by id, by state in order of
// place, and in order of deadline.
type lock struct {
	header    queue.Header
	records   map[string]*queue.Record
	states    map[store.State][]*queue.Record
	deadlines []*queue.Record

	expires time.Time
	expiry  *time.Timer
}

func newLock() *lock {
	return &lock{records: map[string]*queue.Record{}, states: map[store.State][]*queue.Record{}}
}

func byDeadline(a, b *queue.Record) int {
	return cmp.Or(cmp.Compare(a.Deadline(), b.Deadline()), cmp.Compare(a.ID, b.ID))
}

func (l *lock) Header() queue.Header { return l.header }

func (l *lock) SetHeader(header queue.Header) { l.header = header }

func (l *lock) Get(id string) (queue.Record, bool) {
	if r := l.records[id]; r != nil {
		return *r, true
	}
	return queue.Record{}, false
}

func (l *lock) Put(r queue.Record) {
	l.Delete(r.ID)
	l.records[r.ID] = &r
	i, _ := slices.BinarySearchFunc(l.deadlines, &r, byDeadline)
	l.deadlines = slices.Insert(l.deadlines, i, &r)
	if r.Place != "" {
		l.states[r.State] = slices.Insert(l.states[r.State], l.Rank(r.State, r.Place), &r)
	}
}

func (l *lock) Delete(id string) {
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

func (l *lock) List(state store.State, after string, n int) []queue.Record {
	rest := l.states[state][l.Rank(state, after+"\x00"):]
	return copies(rest[:min(n, len(rest))])
}

func (l *lock) Rank(state store.State, place string) int {
	i, _ := slices.BinarySearchFunc(l.states[state], place, func(r *queue.Record, place string) int {
		return cmp.Compare(r.Place, place)
	})
	return i
}

func (l *lock) At(state store.State, rank int) queue.Record { return *l.states[state][rank] }

func (l *lock) Due(by store.Time, n int) []queue.Record {
	due := 0
	for due < min(n, len(l.deadlines)) && l.deadlines[due].Deadline() <= by {
		due++
	}
	return copies(l.deadlines[:due])
}

func (l *lock) NextDeadline() store.Time { return l.deadlines[0].Deadline() }

func (l *lock) HeldBy(job string) bool {
	return slices.ContainsFunc(l.states[store.Held], func(r *queue.Record) bool { return r.Job == job })
}

func (l *lock) CountIDs(prefix string) (n int) {
	for id := range l.records {
		if strings.HasPrefix(id, prefix) {
			n++
		}
	}
	return n
}

func copies(records []*queue.Record) []queue.Record {
	list := make([]queue.Record, len(records))
	for i, r := range records {
		list[i] = *r
	}
	return list
}
