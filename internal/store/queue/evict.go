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
		if op.Waiters {
			t.unset(rateID)
		}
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
		_, revoked := store.CutRevoked(r.ID)
		if holds && !revoked && token >= op.FirstToken && token <= outcome.LastToken || !holds && r.Since <= joinedBy {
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
	evicted := t.tombstone(r.ID, store.Evicted)
	if r.State == store.Held && !r.Grant.Detached {
		// Its work may go on until its client hears, which can take as long as its next renewal.
		revoked := r
		revoked.ID, revoked.Grant.Leads = store.RevokedID(r.ID), false
		t.insert(revoked)
		evicted.Liveness = max(evicted.Liveness, r.Liveness)
	}
	if r.Grant.Leads {
		t.Previous = "" // a leader that knows of none waits first, in case this one is slow to stop
	}
	t.insert(evicted)
	t.notify(r)
}

// confirmRevocation frees the share of an evicted holder, whose client has stopped its work.
func (t *txn) confirmRevocation(id string) {
	if r, found := t.find(store.RevokedID(id)); found {
		t.leave(r)
	}
}
