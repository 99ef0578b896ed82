package core

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Detach lets a timed lease on one lock stand without this process until its
// TTL, and returns the id with which any client can [Client.Resume] it. The id
// is a secret: Redis keeps only its hash, and no listing shows it.
//
// This Lease then ends. Its context is cancelled, and its Release does nothing.
// After an error it is still held, and must be released.
func (l *Lease) Detach(ctx context.Context) (string, error) {
	if cause := context.Cause(l.ctx); cause != nil {
		return "", cause
	}
	holds := l.holds()
	cl := holds[0].claim
	if _, status, _ := cl.state(); len(holds) > 1 || !holds[0].own || status.TTL == 0 {
		return "", invalid("only a lease on one lock, taken with WithTTL and not re-entered, can be detached")
	}
	cl.mu.Lock()
	if cl.secret == "" {
		cl.secret = rand.Text()
	}
	secret := cl.secret
	cl.mu.Unlock()

	if err := cl.amend(ctx, &store.Op{Secret: hashSecret(secret)}); err != nil {
		return "", err
	}
	was := cl.update(func() {
		cl.freed = true
		cl.finish(context.Canceled)
	})
	if _, _, cause := cl.state(); was != held {
		return "", cause
	}
	cl.report(cl.event(EventDetached))
	return cl.id + "-" + secret, nil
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
	request, secret, ok := strings.Cut(id, "-")
	if !ok || secret == "" || !isRequestID(request) {
		return nil, invalid("the id is not one that Detach returned")
	}
	sent := time.Now()
	result, err := c.call(ctx, &store.Op{
		Kind: store.Resume, Name: name, ID: request, Secret: hashSecret(secret), Terms: store.Terms{Client: c.identity.ID},
	})
	if err != nil {
		return nil, err
	}
	if result.State != store.Held {
		return nil, fmt.Errorf("%w: no detached lease on %q has this id", ErrLost, name)
	}
	entry, _, err := c.lookUp(ctx, name, request)
	if err != nil {
		return nil, err
	}
	_, metadata := decodeAbout(entry.About)
	cl := &claim{
		trace: c.newTrace(ctx, &options{metadata: metadata}), name: name, id: request, secret: secret, detached: true,
		weight: entry.Weight, limit: entry.Limit, reentries: entry.Reentries,
	}
	// Nothing here may withdraw the lease, which is not this call's to give up.
	cl.freed = true
	cl.recheck = true // for a notice that came before the claim was there
	if err := c.keep(cl); err != nil {
		return nil, err
	}
	cl.confirm(sent, result)
	lease := newLease(ctx, false)
	if err := lease.add(cl, true); err != nil {
		return nil, err
	}
	cl.mu.Lock()
	cl.freed = false
	cl.mu.Unlock()
	e := cl.event(EventAcquired)
	e.Held = 0
	cl.report(e)
	return lease, nil
}

func hashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:16])
}

// lookUp returns the request id of the lock name, or fails with ErrLost.
func (c *Client) lookUp(ctx context.Context, name, id string) (store.Entry, store.Census, error) {
	result, err := c.call(ctx, &store.Op{Kind: store.Inspect, Name: name, ID: id})
	if err != nil {
		return store.Entry{}, store.Census{}, err
	}
	if len(result.Entries) == 0 {
		return store.Entry{}, store.Census{}, fmt.Errorf("%w: %q is no longer held by this request", ErrLost, name)
	}
	return result.Entries[0], result.Census, nil
}
