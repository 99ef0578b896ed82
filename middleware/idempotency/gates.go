package idempotency

import (
	"context"
	"sync"
	"time"
)

// gates lets one copy of a request in this process wait for its lock, and has the others wait for that
// one. Otherwise thousands of copies would each take the lock in turn, only to read the same reply.
// The zero value is ready.
type gates struct {
	byID sync.Map // a channel for each, which is closed when its request leaves
}

// enter returns leave if the caller is the one. Otherwise it waits, and reports whether that one has
// left before the deadline and the end of ctx.
func (g *gates) enter(ctx context.Context, id string, deadline time.Time) (leave func(), left bool) {
	own := make(chan struct{})
	other, taken := g.byID.LoadOrStore(id, own)
	if !taken {
		return func() {
			g.byID.Delete(id)
			close(own)
		}, false
	}
	select {
	case <-other.(chan struct{}): //nolint:forcetypeassert // it has nothing else
		return nil, true
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return nil, false
}
