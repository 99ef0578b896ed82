package core

import (
	"context"
	"encoding/base32"
	"slices"
	"strings"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// The id of a detached lease is "<request id>-<secret>". For each other spelling of its name
// that it holds, "_<name>:<request id>-<secret>" follows, with the name in base32.
const aliasSeparator = "_"

var aliasEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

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
	untimedOrOuter := func(h hold) bool { return !h.own || h.request.View().Status.TTL == 0 }
	if len(holds) > 1+len(l.aliases) || slices.ContainsFunc(holds, untimedOrOuter) {
		return "", invalid("only a lease on one lock, taken with WithTTL and not re-entered, can be detached")
	}
	aliases, err := l.detachAliases(ctx)
	if err != nil {
		return "", err
	}
	main, _ := l.find(l.main)
	id, err := main.detach(ctx)
	if err != nil {
		return "", err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.halfDetached = nil
	return id + aliases, nil
}

func (h hold) detach(ctx context.Context) (id string, _ error) {
	secret, err := h.request.Detach(ctx)
	if err != nil {
		return "", err
	}
	h.trace.report(holdEvent(EventDetached, h.request))
	return h.request.ID() + "-" + secret, nil
}

// detachAliases returns their part of the lease's id, in which the token's lock comes last.
func (l *Lease) detachAliases(ctx context.Context) (string, error) {
	var others, last string
	for _, name := range l.aliases {
		id, err := l.detachAlias(ctx, name)
		if err != nil {
			return "", err
		}
		part := aliasSeparator + aliasEncoding.EncodeToString([]byte(name)) + ":" + id
		if name == l.tokenLock {
			last = part
		} else {
			others += part
		}
	}
	return others + last, nil
}

// detachAlias leaves the lease alive, since the work goes on if a later step fails.
func (l *Lease) detachAlias(ctx context.Context, name string) (string, error) {
	h, _ := l.find(name)
	l.mu.Lock()
	id, done := l.halfDetached[name]
	l.mu.Unlock()
	if done {
		return id, nil
	}
	h.request.Unwatch((*watcher)(l))
	id, err := h.detach(ctx)
	if err != nil {
		if cause := h.request.Watch((*watcher)(l)); cause != nil {
			l.end(cause)
		}
		return "", err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.halfDetached == nil {
		l.halfDetached = map[string]string{}
	}
	l.halfDetached[name] = id
	return id, nil
}

// releaseHalfDetached frees the locks that a Detach gave up before it failed.
func (l *Lease) releaseHalfDetached() {
	l.mu.Lock()
	ids := l.halfDetached
	l.halfDetached = nil
	l.mu.Unlock()
	for name := range ids {
		h, _ := l.find(name)
		h.trace.client.session.Send(store.Release{Lock: name, ID: h.request.ID()})
	}
}

// Resume returns the lease on name that [Lease.Detach] gave the id of, to work
// under, extend, release or detach again. It fails with [ErrLost] if that lease
// has ended or the id is wrong.
//
// The lease stays detached, so a crash does not free it. Whoever has the id
// shares the hold: if two resume it and one releases, the other learns so only
// at its next renewal.
func (c *Client) Resume(ctx context.Context, name, id string) (*Lease, error) {
	lease := newLease(ctx, false)
	lease.main = name
	ids := strings.Split(id, aliasSeparator)
	err := c.resumeInto(ctx, lease, name, ids[0])
	for i := 1; i < len(ids) && err == nil; i++ {
		encoded, id, _ := strings.Cut(ids[i], ":")
		alias, decodeErr := aliasEncoding.DecodeString(encoded)
		if decodeErr != nil {
			err = errNotAnID
			break
		}
		lease.tokenLock, lease.aliases = string(alias), append(lease.aliases, string(alias))
		err = c.resumeInto(ctx, lease, string(alias), id)
	}
	if err != nil {
		lease.end(err) // its locks stay detached
		return nil, err
	}
	return lease, nil
}

var errNotAnID = invalid("the id is not one that Detach returned")

// resumeInto adds one detached lock to lease.
func (c *Client) resumeInto(ctx context.Context, lease *Lease, name, id string) error {
	if err := checkName(name); err != nil {
		return err
	}
	requestID, secret, ok := strings.Cut(id, "-")
	if !ok || secret == "" || !session.IsID(requestID) {
		return errNotAnID
	}
	t := c.newTrace(ctx, &options{})
	request, err := c.session.Resume(ctx, name, requestID, secret, func(e store.Entry) session.Observer {
		_, t.metadata = decodeAbout(e.About)
		return &t
	})
	if err != nil {
		return err
	}
	if err := lease.add(hold{request: request, trace: &t, own: true}); err != nil {
		return err
	}
	e := holdEvent(EventAcquired, request)
	e.Held = 0
	t.report(e)
	return nil
}
