package parking

import (
	"context"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// A lock whose whole line is parked has no waiter to notice that its holder
// died, or that a woken job stays away. So each namespace keeps an index of such
// locks, and its parkers take turns to check them: to send an operation that does
// nothing but sweep, grant and wake.
//
// While the locks are few, each is checked every second. Once they are many, one that is
// held is left alone until something in it can expire, or until a parker wakes one of
// its jobs. A holder that dies just after its release so costs no more than one that
// dies just before.

// maxRest bounds the time for which a lock is left alone.
const maxRest = time.Minute

// checkEvery is how often a lock is checked unless it rests, by one parker or another.
func (p *Parker) checkEvery() time.Duration { return min(p.settings.Grace/2, time.Second) }

// indexed is a lock in one namespace's index.
type indexed struct{ namespace, name string }

// touched has the locks for which this parker has parked or woken a job in this round
// of checking. It enlists each once at the round's end, however many jobs there were.
type touched struct {
	mu sync.Mutex
	// keep is how long each lock's entry must last. It is zero if that is already seen to.
	keep map[indexed]time.Duration
}

// add reports whether the lock had been touched in this round.
func (t *touched) add(lock indexed, keep time.Duration) (again bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.keep == nil {
		t.keep = map[indexed]time.Duration{}
	}
	longest, again := t.keep[lock]
	t.keep[lock] = max(longest, keep)
	return again
}

func (t *touched) take() map[indexed]time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	keep := t.keep
	t.keep = nil
	return keep
}

// enlist adds a lock to the index, for a job that has been parked behind so many
// sleeping ones. Unless it is surely there, it waits for the first try, so that a crash
// cannot come between the job's put-back and the entry that has its lock checked.
func (p *Parker) enlist(ctx context.Context, lock indexed, keep time.Duration, asleep int) {
	if p.touched.add(lock, 0) && asleep > 0 {
		p.touched.add(lock, keep)
		return
	}
	tried := make(chan struct{})
	op := store.Enlist{Namespace: lock.namespace, Lock: lock.name, Every: p.checkEvery(), Keep: keep}
	p.session.Persist(op, keep, func(store.Result, error) { close(tried) })
	select {
	case <-tried:
	case <-ctx.Done():
	}
}

func (p *Parker) enlistTouched() {
	for lock, keep := range p.touched.take() {
		if keep > 0 {
			p.session.Send(store.Enlist{Namespace: lock.namespace, Lock: lock.name, Every: p.checkEvery() / 2, Keep: keep})
		}
	}
}

// check runs until the parker is closed.
func (p *Parker) check() {
	ticker := time.NewTicker(max(p.checkEvery()/2, 10*time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			for _, namespace := range p.namespaces() {
				for more := true; more; {
					p.enlistTouched()
					more = p.checkBatch(namespace)
				}
			}
		case <-p.life.Done():
			p.enlistTouched()
			return
		}
	}
}

// checkBatch checks some of the locks that are due, and reports whether more may be.
func (p *Parker) checkBatch(namespace string) bool {
	result, err := p.session.Call(p.life, store.TakeDue{Namespace: namespace, Every: p.checkEvery()})
	if err != nil {
		return false
	}
	answered := make(chan struct{}, len(result.Due))
	for _, lock := range result.Due {
		p.checkLock(indexed{namespace, lock}, result.Now.Add(p.checkEvery()), result.Crowded, answered)
	}
	if len(result.Due) < store.Batch {
		return false
	}
	// The next batch waits for this one, so that none pile up. It does so only briefly,
	// since one primary's outage must not stall the others' locks.
	limit := time.After(100 * time.Millisecond)
	for range result.Due {
		select {
		case <-answered:
		case <-limit:
			return true
		}
	}
	return true
}

// checkLock checks a lock that the index has as next due at the time due. It signals
// answered, unless that is nil.
func (p *Parker) checkLock(lock indexed, due store.Time, mayRest bool, answered chan<- struct{}) {
	s := p.session
	s.Submit(s.Context(), store.Check{Lock: lock.name}, func(result store.Result, err error) {
		if answered != nil {
			answered <- struct{}{}
		}
		p.router.Upcoming(lock.name, result.Upcoming, result.Now)
		reserved := result.Census.Reserved
		switch {
		case err != nil:
		case result.Census.Parked == 0:
			s.Send(store.Delist{Namespace: lock.namespace, Lock: lock.name, Due: due})
		case reserved > result.Now && reserved < due.Add(p.checkEvery()/2):
			// The grace ends before the next round, and the lock must not idle past it.
			s.Tasks().After(reserved.Sub(result.Now)+time.Millisecond, func() { p.checkLock(lock, due, mayRest, nil) })
		case mayRest && result.Quiet > due:
			s.Send(store.Delist{Namespace: lock.namespace, Lock: lock.name, Due: due, Until: min(result.Quiet, result.Now.Add(spread(maxRest/2, 1)))})
		}
	})
}
