package backend

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/background"
)

// maxUndeleted bounds the keys whose deletion is still owed.
const maxUndeleted = 10_000

var errUndeleted = errors.New("the key may still have a value that was to be deleted")

// Undeleted is a backend that remembers the keys which it has failed to set or delete. It refuses to
// read them, and deletes them once it can.
type Undeleted struct {
	Backend
	closed <-chan struct{}
	// life is the longest that an entry lasts, unless its loader has chosen a TTL.
	life time.Duration

	// active says that there may be such keys. It spares reads the mutex.
	active atomic.Bool
	mu     sync.Mutex
	// keys has the number of each key's latest failure.
	keys     map[string]uint64
	failures uint64
	// overflowEnd is when the entries of the keys that did not fit will have expired.
	overflowEnd time.Time
}

// NewUndeleted wraps b, whose entries last for life, until closed.
func NewUndeleted(b Backend, life time.Duration, closed <-chan struct{}) *Undeleted {
	return &Undeleted{Backend: b, closed: closed, life: life, keys: map[string]uint64{}}
}

// Read implements [Backend].
func (u *Undeleted) Read(ctx context.Context, keys ...string) []Found {
	if !u.active.Load() {
		return u.Backend.Read(ctx, keys...)
	}
	// This comes first: a key that is deleted during the read may still have given its old value.
	owed := make([]bool, len(keys))
	u.mu.Lock()
	for i, key := range keys {
		owed[i] = u.keys[key] != 0 || time.Now().Before(u.overflowEnd)
	}
	u.mu.Unlock()
	all := u.Backend.Read(ctx, keys...)
	for i := range all {
		if owed[i] {
			all[i] = Found{Err: errUndeleted}
		}
	}
	return all
}

// Replace implements [Backend].
func (u *Undeleted) Replace(ctx context.Context, key string, e entry.Entry, ttl time.Duration) error {
	u.mu.Lock()
	failure := u.keys[key]
	u.mu.Unlock()
	err := u.Backend.Replace(ctx, key, e, ttl)
	if isWritten(err) {
		u.settle(key, failure)
	} else {
		u.Owe(key)
	}
	return err
}

func isWritten(err error) bool { return err == nil || errors.Is(err, errUnpublished) }

// Owe notes that key is to be deleted.
func (u *Undeleted) Owe(key string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.failures++; len(u.keys) < maxUndeleted || u.keys[key] != 0 {
		u.keys[key] = u.failures
	} else {
		u.overflowEnd = time.Now().Add(u.life)
	}
	if !u.active.Swap(true) {
		go u.catchUp()
	}
}

// settle notes a write that began after the given failure, and so makes up for no later one.
func (u *Undeleted) settle(key string, failure uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.keys[key] == failure {
		delete(u.keys, key)
	}
}

// catchUp runs until nothing is owed, or the locks are closed.
func (u *Undeleted) catchUp() {
	ctx, cancel := background.Until(u.closed)
	defer cancel()
	for background.Sleep(ctx, probeInterval) {
		u.mu.Lock()
		owed := maps.Clone(u.keys)
		active := len(owed) > 0 || time.Now().Before(u.overflowEnd)
		u.active.Store(active)
		u.mu.Unlock()
		if !active {
			return
		}
		// A map's order is random, so one server that is down does not always hide the others' keys.
		for key, failure := range owed {
			if !isWritten(u.Backend.Replace(ctx, key, entry.Entry{}, 0)) {
				break
			}
			u.settle(key, failure)
		}
	}
}
