package core

import (
	"cmp"
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

func (cl *claim) extend(ctx context.Context, d time.Duration) error {
	cl.mu.Lock()
	// A failed extension may have been made, and a renewal may have said so.
	before := cmp.Or(cl.retryFrom, max(cl.wantTTL, cl.status.TTL))
	valid := before > 0 && d <= maxDuration-before
	if valid {
		cl.wantTTL, cl.retryFrom = before+d, 0 // so that concurrent extensions add up
	}
	cl.mu.Unlock()
	if before == 0 {
		return invalid("the lease on %q has no TTL to extend", cl.name)
	}
	if !valid {
		return invalid("Extend(%v): a TTL is at most ten years", d)
	}
	if err := cl.raiseTTL(ctx, before+d); err != nil {
		cl.mu.Lock()
		defer cl.mu.Unlock()
		if cl.wantTTL == before+d {
			cl.retryFrom = before
		}
		return err
	}
	cl.report(cl.event(EventExtended))
	return nil
}

// startTTL makes an untimed holder end ttl from now.
func (cl *claim) startTTL(ctx context.Context, ttl time.Duration) error {
	cl.mu.Lock()
	timed, held := cl.status.TTL > 0, cl.stamp.Sub(cl.status.Granted)+time.Since(cl.sent)
	cl.mu.Unlock()
	if timed {
		return nil
	}
	return cl.raiseTTL(ctx, max(held, 0)+ttl)
}

// raiseTTL sends the total since the grant, which a replay cannot add twice.
func (cl *claim) raiseTTL(ctx context.Context, total time.Duration) error {
	return cl.amend(ctx, &store.Op{Terms: store.Terms{TTL: total}})
}

// amend changes a holder's record, and returns its cause if it has ended.
func (cl *claim) amend(ctx context.Context, op *store.Op) error {
	op.Kind, op.Name, op.ID, op.Client = store.Amend, cl.name, cl.id, cl.client.identity.ID
	result, err := cl.client.call(ctx, op)
	if err == nil {
		cl.hear(result.Status)
	}
	_, _, cause := cl.state()
	return cmp.Or(cause, err)
}
