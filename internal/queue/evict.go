package queue

import (
	"cmp"

	"github.com/queuedlock/qlock/internal/store"
)

// holderPlaceLen tells a holder's place from a waiter's, which is shorter.
const holderPlaceLen = 29

func (t *txn) evict(op store.Evict) {
	// A replay must not evict the successor, so a tombstone keeps the outcome.
	done, replayed := t.find(op.ID)
	if !replayed {
		done = t.tombstone(op.ID, store.Released)
		done.Eviction = t.evictBatch(op)
		t.insert(done)
	}
	t.settle(0)
	t.result.Eviction = done.Eviction
}

// evictBatch takes the waiters before the holders, so that none of them is
// granted the lock in between.
func (t *txn) evictBatch(op store.Evict) store.Eviction {
	outcome := store.Eviction{LastToken: cmp.Or(op.LastToken, t.Token)}
	joinedBy, after := cmp.Or(op.JoinedBy, t.Now), op.After
	var batch []Record
	if op.Waiters && len(after) != holderPlaceLen {
		batch, after = t.list(after, store.Batch, line...), ""
	}
	batch = append(batch, t.list(after, store.Batch-len(batch), store.Held)...)
	for _, r := range batch {
		holds, token := r.State == store.Held, r.Grant.Token
		if holds && token >= op.FirstToken && token <= outcome.LastToken || !holds && r.Since <= joinedBy {
			tally(&outcome.Removed, r)
			t.expel(r)
		}
	}
	if len(batch) == store.Batch {
		outcome.Next = batch[store.Batch-1].Place
	}
	return outcome
}

func (t *txn) expel(r Record) {
	if r.State != store.Held && r.State != store.Waiting {
		t.wake(r, r.State, true) // the job is not lost: it comes back and lines up anew
		t.leave(r)
		return
	}
	t.leave(r)
	if r.Grant.Leads {
		t.Previous = "" // it may not have heard yet, and a leader that knows of none waits first
	}
	t.insert(t.tombstone(r.ID, store.Evicted))
	t.notify(r)
}
