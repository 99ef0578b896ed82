package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/queuedlock/qlock/internal/store"
)

// Call is one operation on its way. Its first outcome counts: a reply may still
// come after its time-out.
type Call struct {
	Op store.Op
	// Replayed says that the store has sent it once already, by another way.
	Replayed bool

	ctx     context.Context
	done    func(store.Result, error)
	verdict func(error)  // the breaker's, if it let the call through
	answers *atomic.Bool // its dispatcher's, if it has one
	taken   atomic.Bool  // for a batch, or by Retract
	judged  atomic.Bool
	over    atomic.Bool
	// answered says that the node replied, even if too late.
	answered atomic.Bool
}

// NewCall returns a call. It may be dropped unsent once ctx has ended.
func NewCall(ctx context.Context, op store.Op, done func(store.Result, error)) *Call {
	return &Call{Op: op, ctx: ctx, done: done}
}

// Context returns the context with which the operation was submitted.
func (c *Call) Context() context.Context { return c.ctx }

// Retract implements [store.Pending]. The breaker hears of the call only when the queue
// gets to it: if the node has fallen silent by then, that is an outage even if every
// caller has been too impatient to see it.
func (c *Call) Retract() {
	if !c.taken.Swap(true) {
		c.reportAbandoned()
	}
}

// IsQueued implements [store.Pending].
func (c *Call) IsQueued() bool { return !c.taken.Load() && !c.over.Load() }

// abandon ends a call that nobody waits for, and that was never in a batch.
func (c *Call) abandon() {
	c.judge(store.ErrNotSent)
	c.reportAbandoned()
}

func (c *Call) reportAbandoned() {
	if !c.over.Load() {
		c.reportUnsent(cmp.Or(c.ctx.Err(), context.Canceled))
	}
}

// reportUnsent ends a call that was never in a batch. It had no effect, unless it went another way first.
func (c *Call) reportUnsent(err error) {
	if !c.Replayed {
		err = fmt.Errorf("%w (%w)", err, store.ErrNotSent)
	}
	c.report(store.Result{Replayed: c.Replayed}, err)
}

// Finish ends a call that the node has answered, even if with an error.
func (c *Call) Finish(result store.Result, err error) {
	c.answered.Store(true)
	c.noteAnswer(true)
	c.end(result, err, nil)
}

// Fail ends a call that failed as a whole, and counts that against the breaker.
// A refusal does not count: an open breaker passes for an outage, in which
// callers may run without their locks.
func (c *Call) Fail(result store.Result, err error) {
	if errors.Is(err, store.ErrRefused) {
		c.Finish(result, err)
	} else {
		c.noteAnswer(false)
		c.end(result, err, err)
	}
}

func (c *Call) noteAnswer(answered bool) {
	if c.answers != nil && c.answers.Load() != answered { // a load is cheaper than a store
		c.answers.Store(answered)
	}
}

func (c *Call) end(result store.Result, err, outage error) {
	c.judge(outage)
	c.report(result, err)
}

// judge tells the breaker, once, what the call shows of the node.
func (c *Call) judge(outage error) {
	if c.verdict != nil && !c.judged.Swap(true) {
		c.verdict(outage)
	}
}

func (c *Call) report(result store.Result, err error) {
	if !c.over.Swap(true) {
		c.done(result, err)
	}
}
