package core

import (
	"context"
	"fmt"
	"slices"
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

// reenter lets l share an outer lease's hold on lock, and reports whether it did.
func (l *Lease) reenter(ctx context.Context, t *trace, lock wanted) (bool, error) {
	name, o := lock.name, lock.options
	if o.reentry == ReentryWait {
		return false, nil
	}
	holder, h := l.outer.holding(t.client, name)
	switch {
	case holder == nil:
		return false, nil
	case o.reentry == ReentryFail && !lock.alias && !slices.Contains(holder.aliases, name):
		return false, fmt.Errorf("%w: %q", ErrDeadlock, name)
	case !h.covers(o):
		return false, fmt.Errorf("%w: %q is held with less than this request asks for", ErrDeadlock, name)
	}
	h.own = false
	if err := l.add(h); err != nil {
		return false, err
	}
	h.request.CountReentry(ctx)
	t.report(holdEvent(EventReentered, h.request))
	if o.reentry == ReentryExtend && h.request.View().Status.TTL > 0 {
		return true, h.extend(ctx, o.ttl)
	}
	return true, context.Cause(l.ctx)
}

// holding returns l or the lease around it that has a live hold on name, and that hold.
func (l *Lease) holding(c *Client, name string) (*Lease, hold) {
	for ; l != nil; l = l.outer {
		if h, found := l.find(name); found && h.trace.client == c && l.ctx.Err() == nil {
			return l, h
		}
	}
	return nil, hold{}
}

// covers reports whether the hold keeps out everyone that o would.
func (h hold) covers(o *options) bool {
	weight, limit := h.request.Share()
	exclusive := limit != 0 && weight == limit
	return exclusive || o.weight <= weight && (o.limit == 0 || limit != 0 && limit <= o.limit)
}
