package sqlstore

import (
	"cmp"
	"runtime"
	"sync"
	"weak"
)

// unlimitedPoolTxs is how many transactions are open at once on a pool with no limit. Without one, a
// burst would take all of the server's connections, of which PostgreSQL has 100 by default.
const unlimitedPoolTxs = 32

// Shared is what the backends on one pool share, since programs make one for each use.
type Shared struct {
	// Turn has an [Embedded] database use one of the pool's connections at a time, in order. It has one
	// writer, and the others would only find the file busy, perhaps every time that they try.
	Turn chan struct{}

	sized   sync.Once
	txSlots chan struct{}
}

// shared has the *Shared of each pool, by a weak pointer to that.
var shared sync.Map

// SharedBy returns what the backends on a pool share.
func SharedBy[Pool any](pool *Pool) *Shared {
	key := weak.Make(pool)
	value, known := shared.Load(key)
	if !known {
		if value, known = shared.LoadOrStore(key, &Shared{Turn: make(chan struct{}, 1)}); !known {
			runtime.AddCleanup(pool, func(key weak.Pointer[Pool]) { shared.Delete(key) }, key)
		}
	}
	return value.(*Shared) //nolint:forcetypeassert // it has nothing else
}

// txSlotsOf returns a channel with an element for each open [Tx] on the pool of db. It leaves one
// connection to the rest of the application. Otherwise handlers that each have a transaction, and want
// the pool too, would wait for each other for good.
func txSlotsOf(db Database) chan struct{} {
	s := db.Shared()
	s.sized.Do(func() {
		size := cmp.Or(db.PoolSize(), unlimitedPoolTxs+1) - 1
		if isEmbedded(db) {
			size = 1
		}
		s.txSlots = make(chan struct{}, max(size, 1))
	})
	return s.txSlots
}

func isEmbedded(db Database) bool {
	_, is := db.(Embedded)
	return is
}
