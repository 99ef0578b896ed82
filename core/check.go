package core

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Finding is one result of [Client.Check].
type Finding struct {
	// Node is the address of the Redis primary, or the name of the database. It is empty for a
	// finding about the store as a whole.
	Node string
	// Topic is what was checked, in one word, such as "eviction".
	Topic string
	// Detail says what was found, and what to do about it.
	Detail string
	// Danger says that it endangers locks, or slows them down.
	Danger bool
}

// Check looks for what endangers locks or slows them down, and returns what is in order too.
// On each Redis primary it checks the version, the eviction policy, the replicas, the user's
// ACL, Pub/Sub, and whether a quarantine is under way. On a database it checks the tables, the
// durability, whether it takes writes, and notifications. On every store it takes and frees a
// scratch lock.
func (c *Client) Check(ctx context.Context) ([]Finding, error) {
	if c.session.Closed() {
		return nil, ErrClosed
	}
	found, err := c.session.Store().Check(ctx)
	findings := make([]Finding, len(found))
	for i, f := range found {
		findings[i] = Finding(f)
	}
	if err != nil {
		return findings, err
	}
	locking := Finding{Topic: "locking", Detail: "a scratch lock was taken and freed"}
	switch err := c.tryScratchLock(ctx); {
	case err == nil:
	case ctx.Err() != nil, errors.Is(err, ErrClosed):
		return findings, err
	default:
		locking.Danger, locking.Detail = true, "a scratch lock could not be taken and freed: "+err.Error()
	}
	return append(findings, locking), nil
}

// tryScratchLock goes to the session itself, so that the client's defaults and observers have
// no part in it. Nobody else wants the name, so a quarantine need not hold it up.
func (c *Client) tryScratchLock(ctx context.Context) error {
	request, _, err := c.session.Obtain(ctx, session.Wait{
		Lock:     "qlock:check:" + c.session.NewID(),
		Terms:    store.Terms{About: c.about, Weight: 1, Limit: 1},
		Start:    time.Now(),
		Observer: unobserved{},
		Mode:     session.Mode{BestEffort: true},
	})
	if err != nil {
		return err
	}
	released := request.Withdraw().Await(ctx)
	return errors.Join(released.Cause, released.Err)
}

// unobserved is a [session.Observer] that raises no events.
type unobserved struct{}

func (unobserved) Queued(*session.Request) {}

func (unobserved) Lost(*session.Request, error) {}
