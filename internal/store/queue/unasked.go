package queue

import "github.com/queuedlock/qlock/internal/store"

// A look-ahead may park a backlog that only lacks workers. Left in their queue, its jobs would each have
// found the lock free, and so would the jobs behind them. So they are all [store.Unasked] until a delivery
// finds the lock itself in the way.

// hasUnaskedBacklog goes by the first parked job.
func (t *txn) hasUnaskedBacklog() bool {
	first, found := t.earliest(store.Parked)
	return found && first.IsUnasked()
}

// hasRoomFor reports whether r would be granted if the line were empty.
func (t *txn) hasRoomFor(r Record) bool { return t.fits(r) && t.turn(r, 0) == 0 }

func (t *txn) reportUnasked(op store.Acquire) {
	if op.Job != "" && t.result.State == store.Waiting {
		r, _ := t.storage.Get(op.ID)
		t.result.Unasked = r.IsUnasked()
	}
}
