package core

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Leader is a client that leads an election, or led it.
type Leader struct {
	Client Identity
	// Metadata is what it campaigned with, such as its address.
	Metadata map[string]string
	// Token is the fencing token of its term. It is 0 in [Term.Previous].
	Token int64
}

// Term is a won election. Its context ends when the leadership does.
type Term struct {
	*Lease
	// Previous is the leader before this one, or nil if that is not known: in a
	// first election, an hour after the last leader resigned or a few seconds after it
	// crashed, after a forced unlock, or after the store lost data.
	Previous *Leader
}

// Resign ends the term, and lets the next candidate lead. It is [Lease.Release].
func (t *Term) Resign(ctx context.Context) error { return t.Release(ctx) }

// WithGuard sets how long [Client.Campaign] waits after winning when no
// previous leader is known, since one that the store forgot may still believe that
// it leads. Zero turns the guard off. The default is the liveness timeout,
// which is enough unless other candidates use a longer one. Other calls refuse
// the option.
func WithGuard(d time.Duration) Option { return func(o *options) { o.guard, o.guardSet = d, true } }

var errGuard = invalid("WithGuard works only with Campaign")

// Campaign waits until this client leads the election name, which is an
// exclusive lock of that name. Candidates win in the order in which they came.
func (c *Client) Campaign(ctx context.Context, name string, opts ...Option) (*Term, error) {
	var o options
	if err := c.resolve(&o, opts, func(o *options) { o.noDefaults, o.campaign = true, true }); err != nil {
		return nil, err
	}
	if o.limit != 1 || o.reentry > ReentryWait {
		return nil, invalid("an election has one leader, so Shared, WithLimit and passing through do not apply")
	}
	if len(o.also) > 0 {
		return nil, invalid("an election is one lock, so WithAlso does not apply")
	}
	if !o.guardSet {
		o.guard = c.config.liveness
	}
	lease, err := c.acquireWith(ctx, []string{name}, &o)
	if err != nil {
		return nil, err
	}
	term := &Term{Lease: lease}
	if err := term.begin(ctx, o.guard); err != nil {
		cause, _ := lease.release(ctx)
		return nil, cmp.Or(cause, err)
	}
	return term, nil
}

func (t *Term) begin(ctx context.Context, guard time.Duration) error {
	h := t.holds()[0]
	_, census, err := h.trace.client.session.LookUp(ctx, h.request.Lock(), h.request.ID())
	if err != nil {
		return err
	}
	if census.Previous != "" {
		t.Previous, guard = &Leader{}, 0
		t.Previous.Client, t.Previous.Metadata = decodeAbout(census.Previous)
	}
	select {
	case <-time.After(guard):
	case <-ctx.Done():
		return session.ContextError(ctx)
	case <-t.ctx.Done():
		return context.Cause(t.ctx)
	}
	// Only now does it count as a leader. Had it left during the guard, its
	// successor would know of none, and would wait as well.
	return h.request.Lead(ctx)
}

// Leader returns who leads the election name, or nil if nobody does.
func (c *Client) Leader(ctx context.Context, name string) (*Leader, error) {
	result, err := c.firstHolders(ctx, name, 1)
	if err != nil || len(result.Entries) == 0 {
		return nil, err
	}
	e := &result.Entries[0]
	if !e.Grant.Leads || e.Deadline() <= result.Now {
		return nil, nil // no leader is no error
	}
	r := newRequest(e, result.Now)
	return &Leader{Client: r.Client, Metadata: r.Metadata, Token: r.Token}, nil
}

// WatchLeader yields who leads the election name, or nil for nobody, and then
// each change, until ctx ends or the client is closed. It looks four times a
// second, so it can miss a shorter term. It yields the first error of an
// outage, and goes on if the caller does.
func (c *Client) WatchLeader(ctx context.Context, name string) iter.Seq2[*Leader, error] {
	const (
		interval         = 250 * time.Millisecond
		unknown, failing = -1, -2 // in place of a token
	)
	return func(yield func(*Leader, error) bool) {
		for last := int64(unknown); ; {
			leader, err := c.Leader(ctx, name)
			var token int64
			switch {
			case ctx.Err() != nil:
				return
			case err != nil && !errors.Is(err, ErrUnavailable):
				yield(nil, err)
				return
			case err != nil:
				token = failing
			case leader != nil:
				token = leader.Token
			}
			if token != last && !yield(leader, err) {
				return
			}
			last = token
			select {
			case <-time.After(interval):
			case <-ctx.Done():
			case <-c.Done():
			}
		}
	}
}

// Lead runs fn whenever this client leads the election name. The context of fn ends with
// the term, and carries its lease for [FromContext]. Once fn has returned after a lost or
// expired term, Lead campaigns again. It does so through outages too.
//
// Lead returns what fn does if fn returns while it still leads, having resigned. Otherwise
// it returns when ctx ends, the client is closed, or [Client.Campaign] fails for good.
func (c *Client) Lead(ctx context.Context, name string, fn func(ctx context.Context) error, opts ...Option) error {
	const retry = 250 * time.Millisecond
	if fn == nil {
		return invalid("the function to run is nil")
	}
	for {
		term, err := c.Campaign(ctx, name, opts...)
		again := errors.Is(err, store.ErrUnavailable) || errors.Is(err, ErrLost) || errors.Is(err, ErrExpired)
		if err == nil {
			again, err = term.serve(ctx, fn)
		}
		if !again {
			return err
		}
		if !background.Sleep(ctx, retry) {
			return session.ContextError(ctx)
		}
	}
}

// serve calls fn and resigns. It reports whether the term was taken away first.
func (t *Term) serve(ctx context.Context, fn func(context.Context) error) (lost bool, err error) {
	work, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	defer context.AfterFunc(ctx, func() { stop(context.Cause(ctx)) })()
	defer func() {
		// Only an end that fn could see counts, or work that it finished would be repeated.
		cause := context.Cause(t.Context())
		_ = t.Resign(ctx) // one that fails goes on in the background
		switch {
		case errors.Is(cause, ErrClosed):
			err = ErrClosed
		case ctx.Err() != nil && (err == nil || errors.Is(err, context.Canceled)):
			err = session.ContextError(ctx)
		default:
			lost = errors.Is(cause, ErrLost) || errors.Is(cause, ErrExpired)
		}
	}()
	return false, fn(work)
}
