package dispatch

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/queuedlock/qlock/internal/store"
)

// Call is one operation on its way. Its first outcome counts: a reply may still
// come after its time-out.
type Call struct {
	Op store.Op

	ctx     context.Context
	done    func(store.Result, error)
	verdict func(error) // the breaker's, if it let the call through
	over    atomic.Bool
	// answered says that the node replied, even if too late.
	answered atomic.Bool
}

// NewCall returns a call that a store can add to a batch of its own accord.
func NewCall(ctx context.Context, op store.Op, done func(store.Result, error)) *Call {
	return &Call{Op: op, ctx: ctx, done: done}
}

// Context returns the context with which the operation was submitted.
func (c *Call) Context() context.Context { return c.ctx }

// Finish ends a call that the node has answered, even if with an error.
func (c *Call) Finish(result store.Result, err error) {
	c.answered.Store(true)
	c.end(result, err, nil)
}

// Fail ends a call that failed as a whole, and counts that against the breaker.
// A refusal does not count: an open breaker passes for an outage, in which
// callers may run without their locks.
func (c *Call) Fail(result store.Result, err error) {
	if errors.Is(err, store.ErrRefused) {
		c.Finish(result, err)
	} else {
		c.end(result, err, err)
	}
}

func (c *Call) end(result store.Result, err, outage error) {
	if c.over.Swap(true) {
		return
	}
	if c.verdict != nil {
		c.verdict(outage)
	}
	c.done(result, err)
}
