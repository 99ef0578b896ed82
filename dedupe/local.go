package dedupe

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
)

// localTier keeps entries that were read from Redis. A nil one has none.
//
// A read can overlap with an invalidation, and return the old entry after that. So
// invalidations are numbered, and an entry is kept only if none since its read began
// could be for its key.
type localTier struct {
	entries *otter.Cache[string, expiring]
	maxAge  time.Duration
	groups  string // the start of every key of a group
	// listen starts the subscription, on the first call.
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

func newLocalTier(s *redisStore, groups string, entries int, maxAge time.Duration) *localTier {
	l := &localTier{entries: otter.Must(&otter.Options[string, expiring]{MaximumSize: entries}), maxAge: maxAge, groups: groups, seed: maphash.MakeSeed()}
	l.listen = sync.OnceFunc(func() { go s.listen(l) })
	return l
}

// moment is the start of a read.
type moment struct {
	time          time.Time
	invalidations uint64
	trusted       bool
}

func (l *localTier) begin() moment {
	if l == nil {
		return moment{}
	}
	l.listen()
	m := moment{time: time.Now(), invalidations: l.count.Load()}
	until := l.trustedUntil.Load()
	m.trusted = until != nil && m.time.Before(*until)
	return m
}

func (l *localTier) get(key string, at moment) (entry, bool) {
	if !at.trusted {
		return entry{}, false
	}
	if e, ok := l.entries.GetIfPresent(key); ok && at.time.Before(e.end) && e.entry.usable(at.time, 0) {
		return e.entry, true
	}
	return entry{}, false
}

// put keeps an entry whose read began at a moment.
func (l *localTier) put(key string, e entry, began moment) {
	if !began.trusted || !e.usable(began.time, 0) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if max(*l.slot(key), l.emptied) <= began.invalidations {
		l.entries.Set(key, expiring{e, began.time.Add(l.maxAge)})
	}
}

func (l *localTier) slot(key string) *uint64 {
	return &l.latest[maphash.String(l.seed, key)%uint64(len(l.latest))]
}

// forget drops an entry that has not changed, but should be read again.
func (l *localTier) forget(key string) {
	if l != nil {
		l.entries.Invalidate(key)
	}
}

// invalidate drops an entry that has changed.
func (l *localTier) invalidate(key string) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(key)
	// If Redis has evicted a group's generation, of which no message tells, this write went to a
	// new one. The old one's entries are out of reach once the generation is read again.
	if rest, inGroup := strings.CutPrefix(key, l.groups); inGroup {
		group, _, _ := strings.Cut(rest, "/")
		l.drop(l.groups + group)
	}
}

func (l *localTier) drop(key string) {
	*l.slot(key) = l.count.Add(1)
	l.entries.Invalidate(key)
}

// empty drops everything, and takes the tier out of use until it is trusted again.
func (l *localTier) empty() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trustedUntil.Store(nil)
	l.emptied = l.count.Add(1)
	l.entries.InvalidateAll()
}
