package dedupe

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/background"
)

// maxUndeleted bounds the keys whose deletion is still owed.
const maxUndeleted = 10_000

var errUndeleted = errors.New("the key may still have a value that was to be deleted")

// undeleted is a store that remembers the keys which it has failed to set or delete. It refuses to
// read them, and deletes them once it can.
type undeleted struct {
	store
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

func (u *undeleted) read(ctx context.Context, keys ...string) []found {
	if !u.active.Load() {
		return u.store.read(ctx, keys...)
	}
	// This comes first: a key that is deleted during the read may still have given its old value.
	owed := make([]bool, len(keys))
	u.mu.Lock()
	for i, key := range keys {
		owed[i] = u.keys[key] != 0 || time.Now().Before(u.overflowEnd)
	}
	u.mu.Unlock()
	all := u.store.read(ctx, keys...)
	for i := range all {
		if owed[i] {
			all[i] = found{err: errUndeleted}
		}
	}
	return all
}

func (u *undeleted) replace(ctx context.Context, key string, e entry, ttl time.Duration) error {
	u.mu.Lock()
	failure := u.keys[key]
	u.mu.Unlock()
	err := u.store.replace(ctx, key, e, ttl)
	if isWritten(err) {
		u.settle(key, failure)
	} else {
		u.owe(key)
	}
	return err
}

func isWritten(err error) bool { return err == nil || errors.Is(err, errUnpublished) }

// owe notes that key is to be deleted. u may be nil.
func (u *undeleted) owe(key string) {
	if u == nil {
		return
	}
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
func (u *undeleted) settle(key string, failure uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.keys[key] == failure {
		delete(u.keys, key)
	}
}

// catchUp runs until nothing is owed, or the locks are closed.
func (u *undeleted) catchUp() {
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
			if !isWritten(u.store.replace(ctx, key, entry{}, 0)) {
				break
			}
			u.settle(key, failure)
		}
	}
}
