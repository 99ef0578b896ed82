package core

import (
	"context"
	"fmt"
	"slices"
)

// Do runs fn while it holds the lock name.
//
// The context that fn gets ends with ctx or with the lease, and carries the
// lease for [FromContext]. The lock is held until fn returns or panics, even
// if ctx ends first. Do returns fn's error, joined with the cause if the lease
// ended before fn did, even when fn returned nil.
func (c *Client) Do(ctx context.Context, name string, fn func(ctx context.Context) error, opts ...Option) error {
	var o options
	if err := c.resolve(&o, opts); err != nil {
		return err
	}
	if fn == nil {
		return invalid("the function to run is nil")
	}
	switch lease, err := c.newCall(ctx, &o, nil).leaseForDo([]string{name}); {
	case err != nil:
		return err
	case lease == nil:
		return fn(ctx)
	default:
		return lease.run(ctx, fn, o.extra.Keeper)
	}
}

// Acquire waits in line for the lock name, and returns a lease that the caller
// must release. The context bounds only the wait; the lease keeps its values.
//
// If ctx ends first, the error matches the context's error, and [ErrBusy] too
// if the request was in line.
func (c *Client) Acquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.acquire(ctx, []string{name}, opts)
}

// TryAcquire takes the lock name if it is free and nobody waits for it, and
// otherwise fails with [ErrBusy]. A quarantine refuses a free lock too, which
// [BusyError.Quarantined] tells.
func (c *Client) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.acquire(ctx, []string{name}, opts, tryOnce)
}

// tryOnce is WithWait(0) for all of a call's locks.
func tryOnce(o *options) { o.try = true }

// AcquireAll takes all of the named locks as one lease, or none of them. It
// takes them in sorted order and each once, so callers cannot deadlock each
// other. [WithWait] bounds the whole call, and [WithTTL] counts from the last
// grant. Losing one lock ends the lease.
func (c *Client) AcquireAll(ctx context.Context, names []string, opts ...Option) (*Lease, error) {
	if len(names) == 0 {
		return nil, invalid("AcquireAll needs at least one name")
	}
	return c.acquire(ctx, slices.Sorted(slices.Values(names)), opts)
}

func (c *Client) acquire(ctx context.Context, names []string, opts []Option, last ...Option) (*Lease, error) {
	var o options
	if err := c.resolve(&o, opts, last...); err != nil {
		return nil, err
	}
	return c.acquireWith(ctx, names, &o)
}

func (c *Client) acquireWith(ctx context.Context, names []string, o *options) (*Lease, error) {
	if o.failOpen {
		return nil, invalid("FailOpen works only with Do, since a lease cannot stand for no lock")
	}
	lease := newLease(ctx, len(names)+len(o.also)+len(o.aliases) > 1)
	if err := c.newCall(ctx, o, nil).take(lease, names); err != nil {
		return nil, err
	}
	return lease, nil
}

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
