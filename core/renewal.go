package core

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// The bounds of a waiter's pause between polls, when notices do not arrive.
const minPoll, maxPoll = 5 * time.Millisecond, 100 * time.Millisecond

// renewal is the part of a claim that decides when it next asks the store.
type renewal struct {
	due     time.Time          // when the keeper renews it
	abandon context.CancelFunc // drops its last renewal, if that is still unsent
	recheck bool               // it must be renewed as soon as it can be
	checkAt time.Time          // when its timer has a waiter check
	early   *store.Status      // a notice that came before the first reply
	refusal error              // of its last renewal
	deaf    bool
	poll    time.Duration
}

// tick is the keeper's period. Claims that fall due within one share a batch.
func (c *Client) tick() time.Duration { return c.config.liveness / 12 }

// renewAfter makes a claim due at the fourth tick after its last renewal.
func (c *Client) renewAfter() time.Duration { return c.tick() * 7 / 2 }

// keep has cl renewed until it ends.
func (c *Client) keep(cl *claim) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() {
		return ErrClosed
	}
	cl.key = cl.id
	if c.claims[cl.key] != nil {
		cl.key = c.newID() // a lease resumed twice: the second hears by its renewals
	}
	c.claims[cl.key] = cl
	if c.keeper == nil {
		c.keeper = time.AfterFunc(c.tick(), c.renewDue)
	}
	return nil
}

func (c *Client) forget(cl *claim) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.claims, cl.key)
}

// renewDue is the keeper's tick.
func (c *Client) renewDue() {
	c.mu.Lock()
	if len(c.claims) == 0 || c.closed() {
		c.keeper = nil
	} else {
		c.keeper.Reset(c.tick())
	}
	c.mu.Unlock()

	now := time.Now()
	for _, cl := range c.snapshot() {
		cl.mu.Lock()
		due := cl.phase != joining && !cl.due.After(now)
		cl.mu.Unlock()
		if due {
			cl.renew()
		}
	}
}

// renew asks the store for the claim's true state. That keeps it alive, and
// makes up for any notice that was lost.
func (cl *claim) renew() {
	c := cl.client
	cl.mu.Lock()
	if cl.phase == joining || cl.phase == ended {
		cl.recheck = true // the first reply may be older than what prompted this
		cl.mu.Unlock()
		return
	}
	if cl.abandon != nil {
		cl.abandon()
	}
	if cl.phase == held {
		cl.arm(time.Until(cl.deadline()))
	}
	ctx, abandon := context.WithCancel(context.Background())
	sent := time.Now()
	// Without an answer by the second tick it is sent again.
	cl.abandon, cl.due = abandon, sent.Add(c.tick()*3/2)
	cl.mu.Unlock()

	c.submit(ctx, &store.Op{Kind: store.Renew, Name: cl.name, ID: cl.id}, func(result store.Result, err error) {
		if err == nil {
			cl.confirm(sent, result)
		} else if ctx.Err() == nil {
			cl.update(func() { cl.renewalFailed(sent, err) })
		}
	})
}

// renewalFailed has the renewal tried again at the next tick. A waiter rides out
// an outage, but gives up once refusals have cost it its place.
func (cl *claim) renewalFailed(sent time.Time, err error) {
	cl.due = sent
	if !isLasting(err) {
		return
	}
	cl.refusal = err
	if cl.phase == waiting && time.Since(cl.sent) > cl.client.config.liveness {
		cl.finish(err)
	}
}

// planCheck has a waiter ask again before its next renewal, if the lock may
// come free before then without a release.
func (cl *claim) planCheck() {
	status := &cl.status
	wait := status.Check.Sub(status.Now)
	if !status.First {
		// The first waiter checks on time. The others only stand in, should it be dead.
		wait = max(wait, 2*cl.client.tick())
	}
	if cl.deaf {
		longest := maxPoll
		if cl.wantTTL > 0 {
			longest = min(longest, max(cl.wantTTL/4, minPoll)) // or it would sleep through its turn
		}
		cl.poll = min(max(2*cl.poll, minPoll), longest*time.Duration(1+status.Ahead))
		wait = min(wait, cl.poll)
	}
	cl.checkIn(wait)
}

// checkIn only ever brings the check forward, for a reply can be older than a
// notice that overtook it.
func (cl *claim) checkIn(wait time.Duration) {
	wait = max(wait, 0) + time.Millisecond
	at := time.Now().Add(wait)
	if at.Before(cl.due.Add(cl.client.tick())) && (cl.checkAt.IsZero() || at.Before(cl.checkAt)) {
		cl.checkAt = at
		cl.arm(wait)
	}
}
