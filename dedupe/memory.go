package dedupe

import (
	"context"
	"maps"
	"sync"
	"time"
)

// memoryStore is the store of [NewInMemory].
type memoryStore struct {
	mu      sync.Mutex
	entries map[string]expiring
	// sweepAt is the size at which expired entries are next removed.
	sweepAt int
}

type expiring struct {
	entry entry
	end   time.Time
}

func newMemoryStore() *memoryStore { return &memoryStore{entries: map[string]expiring{}} }

// get and put need s.mu.
func (s *memoryStore) get(key string) entry {
	if e := s.entries[key]; time.Now().Before(e.end) {
		return e.entry
	}
	return entry{}
}

func (s *memoryStore) put(key string, e entry, ttl time.Duration) {
	now := time.Now()
	e, _ = decodeEntry([]byte(e.encode())) // so that it reads back as it would from Redis
	s.entries[key] = expiring{e, now.Add(ttl)}
	if len(s.entries) > s.sweepAt {
		maps.DeleteFunc(s.entries, func(_ string, e expiring) bool { return !now.Before(e.end) })
		s.sweepAt = 2 * len(s.entries)
	}
}

func (s *memoryStore) read(_ context.Context, keys ...string) []found {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]found, len(keys))
	for i, key := range keys {
		all[i].entry = s.get(key)
	}
	return all
}

func (s *memoryStore) swap(_ context.Context, _ bool, changes ...change) []found {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]found, len(changes))
	for i, ch := range changes {
		if old := s.get(ch.key); old.stored == ch.from {
			if ch.keepBody {
				ch.to.body = old.body
			}
			s.put(ch.key, ch.to, ch.ttl)
		}
		all[i].entry = s.get(ch.key)
	}
	return all
}

func (s *memoryStore) note(ctx context.Context, key string, e entry, ttl time.Duration) error {
	return s.replace(ctx, key, e, ttl)
}

func (s *memoryStore) replace(_ context.Context, key string, e entry, ttl time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.put(key, e, ttl)
	return nil
}
