package core

import (
	"context"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// releasePatience is how long a call waits for its release even if its context
// has ended. After that the release goes on in the background.
const releasePatience = 150 * time.Millisecond

// receipt is the part of a release's result that matters. The whole would be a
// tenth of what a lock and its release allocate.
type receipt struct {
	again   bool // an earlier release was not confirmed
	state   store.State
	now     store.Time
	ahead   int
	holders []store.Entry
	err     error
}

// free sends the release of a claim that has ended, and has the first ahead of
// the line woken. It returns nil if there is nothing to send: the release is
// confirmed, or still awaited.
func (cl *claim) free(ahead int) <-chan receipt {
	cl.mu.Lock()
	freed, again, unsure, matters := cl.freed, cl.unconfirmed, cl.unsure, cl.client.config.liveness
	if cl.secret != "" {
		// It may be detached, and then only its TTL would end it.
		matters += max(cl.wantTTL, cl.status.TTL) - time.Since(cl.granted)
	}
	cl.freed = true
	cl.mu.Unlock()
	if freed && !again {
		return nil
	}
	answer := make(chan receipt, 1)
	op := &store.Op{Kind: store.Release, Name: cl.name, ID: cl.id, Unsure: unsure, Ahead: ahead}
	cl.client.persist(op, time.Now(), matters, func(result store.Result, err error) {
		answer <- receipt{again, result.State, result.Now, result.Ahead, result.Entries, err}
	})
	return answer
}

// withdraw takes a claim that nobody will use out of the lock. A grant that
// raced with it passes to the next in line.
func (cl *claim) withdraw() <-chan receipt { return cl.free(0) }

// awaitRelease waits for the answer to free. It returns why the hold had
// ended, if only the store knew, and an error if the store did not answer.
func (cl *claim) awaitRelease(ctx context.Context, answer <-chan receipt, sent time.Time) (cause, err error) {
	var o receipt
	select {
	case o = <-answer:
	case <-ctx.Done():
		var answered bool
		if o, answered = linger(answer, releasePatience-time.Since(sent)); !answered {
			o.err = fmt.Errorf("%w: the release of %q is not confirmed yet: %w", ErrUnavailable, cl.name, ctx.Err())
		}
	}
	cl.mu.Lock()
	reported := cl.reported
	cl.reported, cl.unconfirmed = true, o.err != nil
	// A release that is sent again can find that the earlier one has worked.
	if o.err == nil && o.state != store.Released && (!o.again || o.state == store.Evicted) {
		cause = cl.explain(store.Status{State: o.state, Now: o.now})
	}
	cl.mu.Unlock()

	switch {
	case reported:
	case cause != nil:
		cl.report(cl.holdEnded(cause))
	default:
		e := cl.event(EventReleased)
		e.Err = o.err
		cl.report(e)
	}
	return cause, o.err
}

// linger waits at most patience for an answer, and reports whether it came.
func linger(answer <-chan receipt, patience time.Duration) (receipt, bool) {
	select {
	case o := <-answer:
		return o, true
	case <-time.After(max(patience, time.Millisecond)):
		return receipt{}, false
	}
}
