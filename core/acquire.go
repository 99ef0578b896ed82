package core

import (
	"context"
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
	lease := newLease(ctx, len(names)+len(o.also)+len(o.extra.Aliases) > 1)
	if err := c.newCall(ctx, o, nil).take(lease, names); err != nil {
		return nil, err
	}
	return lease, nil
}
