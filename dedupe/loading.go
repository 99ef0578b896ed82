package dedupe

import (
	"context"
	"slices"
	"sync"
	"time"
)

// loading is a load in progress, as its loader's context carries it.
type loading struct {
	ids []string // of its keys, sorted
	// batch says that it is for GetMany. It is set before the loader runs.
	batch bool
	outer *loading // the load whose loader asked for this one, or nil

	mu sync.Mutex
	// ttls are those that the loader chose, by key. The one under "" is for all the rest.
	ttls map[string]time.Duration
}

type loadingKey struct{}

// loadOf returns the innermost load that ctx belongs to, or nil.
func loadOf(ctx context.Context) *loading {
	l, _ := ctx.Value(loadingKey{}).(*loading)
	return l
}

// SetTTL lets a loader choose how long what it loads is fresh, as from a token's expiry or
// a Cache-Control header. ctx is the loader's. It applies to the given keys, or without
// any to all of this load. If ttl is not positive, the answer is returned but not stored.
//
// With any other context it does nothing, so the loader can also be called directly.
func SetTTL(ctx context.Context, ttl time.Duration, keys ...string) {
	l := loadOf(ctx)
	if l == nil {
		return
	}
	if len(keys) == 0 {
		keys = []string{""}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		l.ttls[key] = ttl
	}
}

// ttl returns what the loader chose for a key, or else usual.
func (l *loading) ttl(key string, usual time.Duration) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, scope := range []string{key, ""} {
		if ttl, chosen := l.ttls[scope]; chosen {
			return ttl
		}
	}
	return usual
}

// anyOf reports whether l or a load around it meets a condition. l may be nil.
func (l *loading) anyOf(meets func(*loading) bool) bool {
	return l != nil && (meets(l) || l.outer.anyOf(meets))
}

func (l *loading) has(id string) bool {
	return l.anyOf(func(l *loading) bool { return contains(l.ids, id) })
}

func (l *loading) isInBatch() bool {
	return l.anyOf(func(l *loading) bool { return l.batch })
}

// isRepeatedBy reports whether ids has all the keys of a load that is under way. Loading
// them again would recur without end.
func (l *loading) isRepeatedBy(ids []string) bool {
	return l.anyOf(func(l *loading) bool {
		slices.Sort(ids)
		return !slices.ContainsFunc(l.ids, func(id string) bool { return !contains(ids, id) })
	})
}

func contains(sorted []string, id string) bool {
	_, found := slices.BinarySearch(sorted, id)
	return found
}
