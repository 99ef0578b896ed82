package sqlstore

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// retryGap is the pause between two tries of the backlog.
	retryGap = 20 * time.Millisecond
	// backlogWait is how long it waits in the database's queue for one name. Without that, it
	// would never get a name for which fresh batches keep queueing.
	backlogWait = 500 * time.Millisecond
)

// backlog has the calls whose names stayed locked for too long. One goroutine tries them
// all, so they take one connection however many there are.
type backlog struct {
	store *Store

	mu      sync.Mutex
	added   []*call
	running bool
}

func (l *backlog) add(calls []*call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.added = append(l.added, calls...); !l.running {
		l.running = true
		l.store.tasks.Go(l.run)
	}
}

// refill moves the added calls to b, and reports whether that has any.
func (l *backlog) refill(b *batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.calls, l.added = append(b.calls, l.added...), nil
	l.running = len(b.calls) > 0
	return l.running
}

func (l *backlog) run() {
	b := &batch{store: l.store}
	for round := 0; l.refill(b); round++ {
		ctx, cancel := l.store.limit(context.Background())
		names := b.names()
		if len(names) > 1 {
			b.try(ctx, names, 0)
			names = b.names()
		}
		if len(names) > 0 {
			b.try(ctx, []string{names[round%len(names)]}, backlogWait)
		}
		cancel()
		b.calls = slices.DeleteFunc(b.calls, l.giveUp)
		if len(b.calls) > 0 {
			time.Sleep(retryGap)
		}
	}
}

// giveUp ends a call that has waited for too long, or whose caller has left.
func (l *backlog) giveUp(c *call) bool {
	switch timeout := l.store.config.Dispatch.Timeout; {
	case c.Context().Err() != nil && !c.replayed:
		c.Finish(store.Result{}, fmt.Errorf("%w (%w)", c.Context().Err(), store.ErrNotSent))
	case time.Since(c.start) > timeout:
		c.fail(store.TransientError(fmt.Sprintf("another transaction has had the lock's row for %v", timeout)))
	default:
		return false
	}
	return true
}
