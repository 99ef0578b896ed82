package core

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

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
