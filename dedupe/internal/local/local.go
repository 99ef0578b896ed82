// Package local keeps cache entries in the process.
package local

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/queuedlock/qlock/dedupe/internal/backend"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

// Tier keeps entries that were read from a backend. A nil one has none.
//
// A read can overlap with an invalidation, and return the old entry after that. So
// invalidations are numbered, and an entry is kept only if none since its read began
// could be for its key.
type Tier struct {
	entries *otter.Cache[string, expiring]
	maxAge  time.Duration
	groups  string // the start of every key of a group
	// listen starts to watch the backend, on the first call.
	listen func()
	// trustedUntil is when the last proof that invalidations arrive runs out, or nil.
	trustedUntil atomic.Pointer[time.Time]

	seed  maphash.Seed
	count atomic.Uint64 // of invalidations; changed under mu

	mu sync.Mutex
	// latest has the number of the last invalidation for each hash of a key.
	latest  [1024]uint64
	emptied uint64
}

type expiring struct {
	entry entry.Entry
	end   time.Time
}

// New returns a tier of so many entries of b. groups is the start of every key of a group.
func New(b backend.Backend, groups string, entries int, maxAge time.Duration) *Tier {
	l := &Tier{entries: otter.Must(&otter.Options[string, expiring]{MaximumSize: entries}), maxAge: maxAge, groups: groups, seed: maphash.MakeSeed()}
	l.listen = sync.OnceFunc(func() { go b.Watch(l) })
	return l
}

// Moment is the start of a read.
type Moment struct {
	time          time.Time
	invalidations uint64
	trusted       bool
}

// Begin comes before a read.
func (l *Tier) Begin() Moment {
	if l == nil {
		return Moment{}
	}
	l.listen()
	m := Moment{time: time.Now(), invalidations: l.count.Load()}
	until := l.trustedUntil.Load()
	m.trusted = until != nil && m.time.Before(*until)
	return m
}

// Get returns a fresh entry, if the tier has one and is in use.
func (l *Tier) Get(key string, at Moment) (entry.Entry, bool) {
	if !at.trusted {
		return entry.Entry{}, false
	}
	if e, ok := l.entries.GetIfPresent(key); ok && at.time.Before(e.end) && e.entry.Usable(at.time, 0) {
		return e.entry, true
	}
	return entry.Entry{}, false
}

// Put keeps an entry whose read began at a moment.
func (l *Tier) Put(key string, e entry.Entry, began Moment) {
	if !began.trusted || !e.Usable(began.time, 0) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if max(*l.slot(key), l.emptied) <= began.invalidations {
		l.entries.Set(key, expiring{e, began.time.Add(l.maxAge)})
	}
}

func (l *Tier) slot(key string) *uint64 {
	return &l.latest[maphash.String(l.seed, key)%uint64(len(l.latest))]
}

// Forget drops an entry that has not changed, but should be read again.
func (l *Tier) Forget(key string) {
	if l != nil {
		l.entries.Invalidate(key)
	}
}

// Invalidate drops an entry that has changed.
func (l *Tier) Invalidate(key string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(key)
	// If the backend has evicted a group's generation, of which no message tells, this write went to a
	// new one. The old one's entries are out of reach once the generation is read again.
	if rest, inGroup := strings.CutPrefix(key, l.groups); inGroup {
		group, _, _ := strings.Cut(rest, "/")
		l.drop(l.groups + group)
	}
}

func (l *Tier) drop(key string) {
	*l.slot(key) = l.count.Add(1)
	l.entries.Invalidate(key)
}

// Reset drops everything, and takes the tier out of use until it is trusted again.
func (l *Tier) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trustedUntil.Store(nil)
	l.emptied = l.count.Add(1)
	l.entries.InvalidateAll()
}

// TrustUntil puts the tier into use until then.
func (l *Tier) TrustUntil(end time.Time) { l.trustedUntil.Store(&end) }
