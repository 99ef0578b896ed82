package sqlstore

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Each renewal rewrites a waiter's row while its name is locked. So a line of too many would keep the
// name from the releases that move it, and then from the renewals themselves.
const (
	// waitersPerSecond is how many a lock takes for each second of their liveness timeout.
	waitersPerSecond = 300
	leastWaiters     = 1000
)

// refusalLife is how long a refusal also stands for the requests that are queued behind it. A burst would
// otherwise wait for seconds of transactions, only to be refused.
const refusalLife = 50 * time.Millisecond

// isLimited reports whether op is a request that the limit is for. A job is let in, since it is about to
// be parked, and then needs no renewals.
func isLimited(op store.Op) (store.Acquire, bool) {
	acquire, asks := op.(store.Acquire)
	return acquire, asks && acquire.Job == "" && !acquire.Try
}

// limitLine has a request refused, rather than wait, if the lock has as many waiters as it can serve.
func (l *lock) limitLine(op store.LockOp) (_ store.LockOp, atLimit bool) {
	acquire, limited := isLimited(op)
	if !limited || l.header.Waiting < max(waitersPerSecond*int(acquire.Liveness/time.Second), leastWaiters) {
		return op, false
	}
	if len(l.Due(l.txn.now, 1)) > 0 {
		return op, false // the operation removes those that have expired, which makes room
	}
	acquire.Room = 1
	return acquire, true
}

// refusal is a client's latest at the limit.
type refusal struct {
	name   string
	status store.Status
	until  time.Time
}

// refuseAgain finishes a call that comes just after a refusal, and reports whether it did.
func (s *Store) refuseAgain(c *call) bool {
	last := s.refusal.Load()
	if _, limited := isLimited(c.Op); !limited || last == nil || last.name != c.name || c.start.After(last.until) {
		return false
	}
	c.Finish(store.Result{Status: last.status}, nil)
	return true
}
