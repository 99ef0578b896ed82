package core

import (
	"context"
	"fmt"

	"github.com/queuedlock/qlock/internal/store"
)

// Reentry says what a request does when its context already holds the lock.
// Only the context counts, and only leases of the same [Client].
type Reentry int

// The strategies for re-entry.
const (
	// ReentryFail fails with [ErrDeadlock]. It is the default, because a lock
	// that is renewed would otherwise wait for itself for ever.
	ReentryFail Reentry = iota
	// ReentryWait joins the line like anyone else. It suits a second unit of a
	// semaphore, or work that the outer holder does not wait for.
	ReentryWait
	// ReentryPass goes through under the outer hold. The inner lease ends with
	// the outer one, and releasing it frees nothing. A request that asks for
	// more than the outer one holds, such as a writer inside a reader, fails
	// with [ErrDeadlock].
	ReentryPass
	// ReentryExtend is ReentryPass that also adds the inner request's TTL to
	// the outer lease, if that is timed.
	ReentryExtend
)

// WithReentry sets the strategy for re-entry. The default is [ReentryFail].
func WithReentry(strategy Reentry) Option { return func(o *options) { o.reentry = strategy } }

// reenter lets l share an outer lease's hold on name, and reports whether it did.
func (l *Lease) reenter(ctx context.Context, t trace, name string, o *options) (bool, error) {
	if o.reentry == ReentryWait {
		return false, nil
	}
	cl := l.outer.holding(t.client, name)
	switch {
	case cl == nil:
		return false, nil
	case o.reentry == ReentryFail:
		return false, fmt.Errorf("%w: %q", ErrDeadlock, name)
	case !cl.covers(o):
		return false, fmt.Errorf("%w: %q is held with less than this request asks for", ErrDeadlock, name)
	}
	if err := l.add(cl, false); err != nil {
		return false, err
	}
	cl.mu.Lock()
	cl.reentries++
	count, timed := cl.reentries, cl.status.TTL > 0
	cl.mu.Unlock()

	// The count is only for listings, so it may neither fail nor stall the work.
	brief, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	_ = cl.amend(brief, &store.Op{Reentries: count})
	t.report(cl.event(EventReentered))
	if o.reentry == ReentryExtend && timed {
		return true, cl.extend(ctx, o.ttl)
	}
	return true, context.Cause(l.ctx)
}

// holding returns the live claim on name of l or a lease around it.
func (l *Lease) holding(c *Client, name string) *claim {
	for ; l != nil; l = l.outer {
		for _, h := range l.holds() {
			if h.client == c && h.name == name && l.ctx.Err() == nil {
				return h.claim
			}
		}
	}
	return nil
}

// covers reports whether the claim keeps out everyone that o would.
func (cl *claim) covers(o *options) bool {
	exclusive := cl.limit != 0 && cl.weight == cl.limit
	return exclusive || o.weight <= cl.weight && (o.limit == 0 || cl.limit != 0 && cl.limit <= o.limit)
}
