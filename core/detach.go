package core

import (
	"context"
	"strings"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Detach lets a timed lease on one lock stand without this process until its
// TTL, and returns the id with which any client can [Client.Resume] it. The id
// is a secret: the store keeps only its hash, and no listing shows it.
//
// This Lease then ends. Its context is cancelled, and its Release does nothing.
// After an error it is still held, and must be released.
func (l *Lease) Detach(ctx context.Context) (string, error) {
	if cause := context.Cause(l.ctx); cause != nil {
		return "", cause
	}
	holds := l.holds()
	h := holds[0]
	if len(holds) > 1 || !h.own || h.request.View().Status.TTL == 0 {
		return "", invalid("only a lease on one lock, taken with WithTTL and not re-entered, can be detached")
	}
	secret, err := h.request.Detach(ctx)
	if err != nil {
		return "", err
	}
	h.trace.report(holdEvent(EventDetached, h.request))
	return h.request.ID() + "-" + secret, nil
}

// Resume returns the lease on name that [Lease.Detach] gave the id of, to work
// under, extend, release or detach again. It fails with [ErrLost] if that lease
// has ended or the id is wrong.
//
// The lease stays detached, so a crash does not free it. Whoever has the id
// shares the hold: if two resume it and one releases, the other learns so only
// at its next renewal.
func (c *Client) Resume(ctx context.Context, name, id string) (*Lease, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	requestID, secret, ok := strings.Cut(id, "-")
	if !ok || secret == "" || !session.IsID(requestID) {
		return nil, invalid("the id is not one that Detach returned")
	}
	t := c.newTrace(ctx, &options{})
	request, err := c.session.Resume(ctx, name, requestID, secret, func(e store.Entry) session.Observer {
		_, t.metadata = decodeAbout(e.About)
		return &t
	})
	if err != nil {
		return nil, err
	}
	lease := newLease(ctx, false)
	lease.main = name
	if err := lease.add(hold{request: request, trace: &t, own: true}); err != nil {
		return nil, err
	}
	e := holdEvent(EventAcquired, request)
	e.Held = 0
	t.report(e)
	return lease, nil
}
