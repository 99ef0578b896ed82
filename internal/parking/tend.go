package parking

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// A lock whose whole line is parked has no waiter to notice that its holder
// died, or that a woken job stays away. So each namespace keeps an index of such
// locks, and its parkers take turns to tend them: to send an operation that does
// nothing but sweep, grant and wake.

// tendEvery is how often each such lock is tended, by one parker or another.
func (p *Parker) tendEvery() time.Duration { return min(p.settings.Grace/2, time.Second) }

// enlist adds a lock to the index. It waits for the first try, so that a crash
// cannot come between a job's put-back and the entry that has its lock tended.
func (p *Parker) enlist(ctx context.Context, lock string, keep time.Duration) {
	tried := make(chan struct{})
	op := store.Enlist{Namespace: p.namespace, Lock: lock, Every: p.tendEvery(), Keep: keep}
	p.session.Persist(op, keep, func(store.Result, error) { close(tried) })
	select {
	case <-tried:
	case <-ctx.Done():
	}
}

// tend runs until the session is closed.
func (p *Parker) tend() {
	ticker := time.NewTicker(max(p.tendEvery()/2, 10*time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			for more := true; more; {
				more = p.tendBatch()
			}
		case <-p.session.Context().Done():
			return
		}
	}
}

// tendBatch tends some of the locks that are due, and reports whether more may be.
func (p *Parker) tendBatch() bool {
	result, err := p.session.Call(p.session.Context(), store.TakeDue{Namespace: p.namespace, Every: p.tendEvery()})
	if err != nil {
		return false
	}
	// Nothing waits for these, so that one primary's outage stalls no other's locks.
	for _, lock := range result.Due {
		p.tendLock(lock, result.Now.Add(p.tendEvery()))
	}
	return len(result.Due) == store.Batch
}

// tendLock tends a lock that the index has as next due at the time due.
func (p *Parker) tendLock(lock string, due store.Time) {
	s := p.session
	s.Submit(s.Context(), store.Tend{Lock: lock}, func(result store.Result, err error) {
		reserved := result.Census.Reserved
		switch {
		case err != nil:
		case result.Census.Parked == 0:
			s.Send(store.Delist{Namespace: p.namespace, Lock: lock, Due: due})
		case reserved > result.Now && reserved < due.Add(p.tendEvery()/2):
			// The grace ends before the next round, and the lock must not idle past it.
			s.Tasks().After(reserved.Sub(result.Now)+time.Millisecond, func() { p.tendLock(lock, due) })
		}
	})
}
