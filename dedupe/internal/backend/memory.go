package backend

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/slicex"
)

// inMemory is the backend of [NewMemory].
type inMemory struct {
	mu      sync.Mutex
	entries map[string]expiring
	// sweepAt is the size at which expired entries are next removed.
	sweepAt int
}

type expiring struct {
	entry entry.Entry
	end   time.Time
}

// NewMemory returns a backend whose entries no other has.
func NewMemory() Backend { return &inMemory{entries: map[string]expiring{}} }

// get and put need s.mu.
func (s *inMemory) get(key string) entry.Entry {
	if e := s.entries[key]; time.Now().Before(e.end) {
		return e.entry
	}
	return entry.Entry{}
}

func (s *inMemory) put(key string, e entry.Entry, ttl time.Duration) {
	now := time.Now()
	e, _ = entry.Decode([]byte(e.Encode())) // so that it reads back as it would from a server
	s.entries[key] = expiring{e, now.Add(ttl)}
	if len(s.entries) > s.sweepAt {
		maps.DeleteFunc(s.entries, func(_ string, e expiring) bool { return !now.Before(e.end) })
		s.sweepAt = 2 * len(s.entries)
	}
}

func (s *inMemory) Read(_ context.Context, keys ...string) []Found {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slicex.Map(keys, func(key string) Found { return Found{Entry: s.get(key)} })
}

func (s *inMemory) Swap(_ context.Context, _ bool, changes ...Change) []Found {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Found, len(changes))
	for i, ch := range changes {
		if old := s.get(ch.Key); old.Stored == ch.From {
			if ch.KeepBody {
				ch.To.Body = old.Body
			}
			s.put(ch.Key, ch.To, ch.TTL)
		}
		all[i].Entry = s.get(ch.Key)
	}
	return all
}

func (s *inMemory) Note(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error {
	return s.Replace(ctx, key, e, ttl)
}

func (s *inMemory) Replace(_ context.Context, key string, e entry.Entry, ttl time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(key, e, ttl)
	return nil
}

// Watch never trusts w, since a copy would be no nearer than the entry.
func (*inMemory) Watch(Watcher) {}
