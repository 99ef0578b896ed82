package session

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// renewer renews waiters, all those of one lock in one operation. It has one such
// operation under way for each lock, so the waiters' renewals never pile up in the
// store's queue, and one that has left by its turn costs nothing.
type renewer struct {
	session *Session

	mu    sync.Mutex
	locks map[string]*renewals
	// gathering counts the calls of gather under way.
	gathering int
}

// renewals is the waiters of one lock that are to be renewed.
type renewals struct {
	urgent, others []*Request
	// sent is when the operation under way was submitted, or zero.
	sent    time.Time
	pending store.Pending
}

// add has r renewed, and if it is urgent ahead of the others.
func (n *renewer) add(r *Request, urgent bool) {
	n.mu.Lock()
	q := n.locks[r.lock]
	if q == nil {
		q = &renewals{}
		n.locks[r.lock] = q
	}
	switch {
	case urgent && (!r.awaitsRenewal || len(q.others) > 0):
		q.urgent = append(q.urgent, r)
	case !r.awaitsRenewal:
		q.others = append(q.others, r)
	}
	r.awaitsRenewal = true
	gathering := n.gathering > 0
	n.mu.Unlock()
	if !gathering {
		n.send(r.lock)
	}
}

// gather holds back what is added during f, so that it is sent together.
func (n *renewer) gather(f func()) {
	n.mu.Lock()
	n.gathering++
	n.mu.Unlock()
	f()

	n.mu.Lock()
	n.gathering--
	locks := slices.Collect(maps.Keys(n.locks))
	n.mu.Unlock()
	for _, lock := range locks {
		n.send(lock)
	}
}

// send submits the next operation for a lock, if it is time for one.
func (n *renewer) send(lock string) {
	q, requests, sent := n.take(lock)
	if len(requests) == 0 {
		return
	}
	op := store.RenewWaiters{Lock: lock, IDs: slicex.Map(requests, (*Request).ID)}
	pending := n.session.Submit(requests[0].context(context.Background()), op, func(result store.Result, err error) {
		if err == nil && len(result.Statuses) != len(requests) {
			err = fmt.Errorf("%w: %d statuses for %d renewals", store.ErrRefused, len(result.Statuses), len(requests))
		}
		for i, r := range requests {
			if err == nil {
				result.Status = result.Statuses[i]
			}
			r.renewed(sent, &result, err)
		}
		n.ifCurrent(q, sent, func() { q.sent = time.Time{} })
		n.send(lock)
	})
	n.ifCurrent(q, sent, func() { q.pending = pending })
}

// ifCurrent calls f under the mutex, if the operation under way is that of the time sent.
func (n *renewer) ifCurrent(q *renewals, sent time.Time, f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if q.sent.Equal(sent) {
		f()
	}
}

// take returns the waiters for a lock's next operation, and the time of that.
func (n *renewer) take(lock string) (q *renewals, requests []*Request, now time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	q, now = n.locks[lock], time.Now()
	if q == nil {
		return nil, nil, now
	}
	// An operation that has had no answer for a tick may be on a dead connection.
	if !q.sent.IsZero() && (now.Sub(q.sent) < tick(n.session.liveness) || q.pending != nil && q.pending.IsQueued()) {
		return nil, nil, now
	}
	for _, from := range []*[]*Request{&q.urgent, &q.others} {
		for ; len(*from) > 0 && len(requests) < store.MaxRenewals; *from = (*from)[1:] {
			if r := (*from)[0]; r.awaitsRenewal && r.View().Phase != Ended {
				r.awaitsRenewal, requests = false, append(requests, r)
			}
		}
	}
	if q.sent, q.pending = now, nil; len(requests) == 0 {
		delete(n.locks, lock)
	}
	return q, requests, now
}
