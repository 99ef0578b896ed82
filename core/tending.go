package core

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// A lock whose whole line is parked has no waiter to notice that its holder
// died, or that a woken job stays away. So each namespace keeps an index of such
// locks, and its parkers take turns in tending them.

// tendEvery is how often each such lock is tended, by one parker or another.
func (p *Parker) tendEvery() time.Duration { return min(p.settings.grace/2, time.Second) }

// enlist adds a lock to the index. It waits for the first try, so that a crash
// cannot come between a job's put-back and the entry that has its lock tended.
func (p *Parker) enlist(ctx context.Context, name string, keep time.Duration) {
	tried := make(chan struct{})
	op := &store.Op{Kind: store.Enlist, Name: p.namespace, Lock: name, Every: p.tendEvery(), Keep: keep}
	p.client.persist(op, time.Now(), keep, func(store.Result, error) { close(tried) })
	select {
	case <-tried:
	case <-ctx.Done():
	}
}

// tend runs until the client is closed.
func (p *Parker) tend() {
	ticker := time.NewTicker(max(p.tendEvery()/2, 10*time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			for more := true; more; {
				more = p.tendBatch()
			}
		case <-p.client.Done():
			return
		}
	}
}

// tendBatch tends some of the locks that are due, and reports whether more may be.
func (p *Parker) tendBatch() bool {
	c := p.client
	claimed, err := c.call(c.life, &store.Op{Kind: store.Claim, Name: p.namespace, Every: p.tendEvery()})
	if err != nil {
		return false
	}
	// Nothing waits for these, so that one primary's outage stalls no other's locks.
	for _, name := range claimed.Locks {
		p.tendLock(name, claimed.Now.Add(p.tendEvery()))
	}
	return len(claimed.Locks) == store.Batch
}

// tendLock tends a lock that the index has as next due at the time due.
func (p *Parker) tendLock(name string, due store.Time) {
	c := p.client
	c.submit(c.life, &store.Op{Kind: store.Tend, Name: name}, func(result store.Result, err error) {
		reserved := result.Census.Reserved
		switch {
		case err != nil:
		case result.Census.Parked == 0:
			c.background(&store.Op{Kind: store.Delist, Name: p.namespace, Lock: name, Due: due}, nil)
		case reserved > result.Now && reserved < due.Add(p.tendEvery()/2):
			// The grace ends before the next round, and the lock must not idle past it.
			time.AfterFunc(reserved.Sub(result.Now)+time.Millisecond, func() {
				if !c.closed() {
					p.tendLock(name, due)
				}
			})
		}
	})
}
