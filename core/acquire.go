package core

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Do runs fn while it holds the lock name.
//
// The context that fn gets ends with ctx or with the lease, and carries the
// lease for [FromContext]. The lock is held until fn returns or panics, even
// if ctx ends first. Do returns fn's error, joined with the cause if the lease
// ended before fn did, even when fn returned nil.
func (c *Client) Do(ctx context.Context, name string, fn func(ctx context.Context) error, opts ...Option) error {
	var o options
	if err := o.apply(opts); err != nil {
		return err
	}
	return c.do(ctx, name, fn, &o, nil)
}

func (c *Client) do(ctx context.Context, name string, fn func(context.Context) error, o *options, seat *seat) (err error) {
	if fn == nil {
		return invalid("the function to run is nil")
	}
	t := c.newTrace(ctx, o)
	if seat != nil {
		t.job = &seat.job
	}
	lease := newLease(ctx, true)
	if err := lease.take(ctx, t, []string{name}, o, seat); err != nil {
		if !o.failOpen || !isOutage(err) || ctx.Err() != nil {
			return err
		}
		t.report(Event{Kind: EventUnlocked, Name: name, RequestID: lease.lastRequest, Err: err})
		return fn(ctx)
	}
	if seat != nil {
		defer seat.run(lease)()
	}
	defer func() {
		// A release that Redis has not confirmed is no fault of the work's.
		if cause, _ := lease.release(ctx); cause != nil && !errors.Is(err, cause) {
			err = errors.Join(err, cause)
		}
	}()
	return fn(lease.work)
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
// otherwise fails with [ErrBusy].
func (c *Client) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.acquire(ctx, []string{name}, append(slices.Clip(opts), WithWait(0)))
}

// AcquireAll takes all of the named locks as one lease, or none of them. It
// takes them in sorted order and each once, so callers cannot deadlock each
// other. [WithWait] bounds the whole call, and [WithTTL] counts from the last
// grant. Losing one lock ends the lease.
func (c *Client) AcquireAll(ctx context.Context, names []string, opts ...Option) (*Lease, error) {
	if len(names) == 0 {
		return nil, invalid("AcquireAll needs at least one name")
	}
	return c.acquire(ctx, slices.Compact(slices.Sorted(slices.Values(names))), opts)
}

func (c *Client) acquire(ctx context.Context, names []string, opts []Option) (*Lease, error) {
	var o options
	if err := o.apply(opts); err != nil {
		return nil, err
	}
	return c.acquireWith(ctx, names, &o)
}

func (c *Client) acquireWith(ctx context.Context, names []string, o *options) (*Lease, error) {
	if o.failOpen {
		return nil, invalid("FailOpen works only with Do, since a lease cannot stand for no lock")
	}
	lease := newLease(ctx, len(names) > 1)
	if err := lease.take(ctx, c.newTrace(ctx, o), names, o, nil); err != nil {
		return nil, err
	}
	return lease, nil
}

// take obtains the named locks for l, or releases them all.
func (l *Lease) take(ctx context.Context, t trace, names []string, o *options, seat *seat) error {
	err := l.takeEach(ctx, t, names, o, seat)
	if err == nil {
		return nil
	}
	if cause := context.Cause(l.ctx); cause != nil {
		err = cause // an earlier lock was lost during the wait for a later one
	}
	_, _ = l.release(ctx)
	return err
}

func (l *Lease) takeEach(ctx context.Context, t trace, names []string, o *options, seat *seat) error {
	for _, name := range names {
		if err := checkName(name); err != nil {
			return err
		}
	}
	if len(names) > 1 {
		ctx = l.work
	}
	start := time.Now()
	for i, name := range names {
		reentered, err := l.reenter(ctx, t, name, o)
		if err != nil {
			return err
		}
		if reentered {
			continue
		}
		w := waiter{trace: t, options: o, name: name, start: start, seat: seat}
		if i == len(names)-1 {
			w.ttl = o.ttl // the others must not run out during this wait
		}
		cl, err := w.obtain(ctx)
		if l.lastRequest = w.id; err != nil {
			return err
		}
		if err := l.add(cl, true); err != nil {
			return err
		}
	}
	for _, h := range l.holds() {
		if o.timed && h.own && len(names) > 1 {
			if err := h.startTTL(ctx, o.ttl); err != nil {
				return err
			}
		}
	}
	return nil
}
