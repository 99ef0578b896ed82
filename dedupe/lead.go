package dedupe

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/session"
)

const (
	// noteTTL only has to outlast the waiters' waking.
	noteTTL = 10 * time.Second
	// refreshPause follows a failed load, or every stale hit would try again.
	refreshPause = time.Second
)

// lead claims those of the flights' keys that are still as seen, and loads them. It waits
// for no other load while it has claims, so two leaders cannot deadlock.
//
// The lock is named after the claim rather than a key, and is taken before
// anyone can learn that name. So it is free exactly when this load is over, and
// a load that a Delete has voided does not hold up the next.
func (c *Cache[T]) lead(ctx context.Context, flights []*flight[T], load loader[T]) {
	claim := newNonce()
	lease, err := c.lock(ctx, claim)
	if err != nil {
		c.giveUp(err, flights...)
		return
	}
	won, unsure := c.claim(ctx, flights, claim)
	items := make([]item, len(won))
	for i, f := range won {
		items[i] = f.item
	}
	var outcomes []outcome[T]
	if len(won) > 0 {
		// The load does not depend on the lease. If that is lost, another process
		// takes over the claims, and this one's writes are refused.
		outcomes = c.load(ctx, items, load)
		err = c.publish(ctx, items, outcomes)
	}
	if err != nil {
		c.log.unstored.warn(items[0].key, err)
		go c.release(ctx, lease) // Redis may hang, and the callers have their values
	} else {
		c.release(ctx, lease) // a program may exit as soon as it has its value, so wake the others first
	}
	for i, f := range won {
		c.end(f, outcomes[i])
	}
	if len(unsure) == 0 {
		return
	}
	// Nothing loads these under this nonce. A claim that did land is taken over.
	for i, current := range c.reread(ctx, unsure) {
		c.endAsFound(unsure[i], current)
	}
}

// claim writes n into the flights' entries, and ends the flights that another has beaten.
func (c *Cache[T]) claim(ctx context.Context, flights []*flight[T], n nonce) (won, unsure []*flight[T]) {
	changes := make([]change, len(flights))
	for i, f := range flights {
		claimed := f.seen
		if !claimed.answers() {
			claimed = entry{}
		}
		claimed.nonce = n
		claimed.stored = claimed.header()
		changes[i] = change{
			key: f.key, from: f.seen.stored, to: claimed, keepBody: claimed.answers(),
			ttl: max(c.config.keepFor(claimed), c.config.claimFor()),
		}
		f.seen = claimed
		c.flights.reopen(f, claimed.stored)
	}
	// A claim is never sent twice: the slower copy could arrive after a Delete,
	// and bring back the nonce that it had voided.
	for i, current := range c.store.swap(ctx, true, changes...) {
		switch f := flights[i]; {
		case errors.Is(current.err, errUnsure):
			unsure = append(unsure, f)
		case current.entry.nonce == n:
			won = append(won, f)
		default:
			c.endAsFound(f, current)
		}
	}
	return won, unsure
}

// endAsFound has a flight's callers go on from what is in Redis.
func (c *Cache[T]) endAsFound(f *flight[T], current found) {
	if current.err != nil {
		c.giveUp(current.err, f)
	} else {
		c.end(f, outcome[T]{entry: current.entry})
	}
}

// bestEffort marks a claim's lock, which only saves work. A second load is better than
// none while Redis may have lost data, and a cache's Redis often evicts.
var bestEffort = session.WithMode[core.Option](session.Mode{BestEffort: true})

// lock takes the lock of a new claim. If it arrives after the timeout, it guards
// nothing and lapses at its TTL.
func (c *Cache[T]) lock(ctx context.Context, n nonce) (*core.Lease, error) {
	var lease *core.Lease
	errs := make(chan error, 1)
	c.locking.Submit(&bounded.Task[*core.Lease]{
		Values: ctx,
		Run: func(ctx context.Context) (*core.Lease, error) {
			return c.locks.TryAcquire(ctx, c.lockName(n), core.WithTTL(c.config.claimFor()), core.WithoutDefaults(), bestEffort)
		},
		Finish: func(taken *core.Lease, err error) {
			lease = taken
			errs <- err
		},
	})
	err := <-errs
	return lease, err
}

// publish replaces the claims that the items have seen with what came of their load.
func (c *Cache[T]) publish(ctx context.Context, items []item, outcomes []outcome[T]) error {
	var note entry
	changes := make([]change, len(items))
	for i, it := range items {
		var own entry
		if changes[i], own = c.replacement(it, outcomes[i]); own.kind != kindNone {
			note = own
		}
	}
	// A note has a key of its own, so that it reaches this load's waiters and no
	// one else, even if an entry is claimed again before they look. It is written
	// first: whoever finds a claim gone must find the note.
	if note.kind != kindNone {
		if err := c.store.note(ctx, c.noteKey(items[0].seen.nonce), note, noteTTL); isOutage(err) {
			return err
		}
	}
	return errorOf(c.store.swap(ctx, false, changes...))
}

// replacement returns the change that ends a claim, and any note for its waiters.
func (c *Cache[T]) replacement(it item, out outcome[T]) (next change, note entry) {
	next = change{key: it.key, from: it.seen.stored} // as it stands, this deletes the key
	switch {
	case errors.Is(out.err, ErrLoadFailed):
		note = entry{kind: kindFailed, body: encodeFailure(out.err, c.config.errors)}
		next.to, next.keepBody = it.seen, true
		next.to.refreshAfter = time.Now().Add(min(refreshPause, c.config.ttl))
	case errors.Is(out.err, errClosed):
		next.to, next.keepBody = it.seen, true // with no note, so another process loads
	case !out.entry.answers() || out.entry.freshUntil.IsZero():
		note = entry{kind: kindUnstored}
	default:
		if err := c.checkSize(out.entry.body); err != nil {
			c.log.unstored.warn(it.key, err)
			note = entry{kind: kindUnstored}
		} else {
			next.to = out.entry
		}
	}
	next.to.nonce = nonce{}
	next.ttl = c.config.keepFor(next.to)
	return next, note
}

func (c *Cache[T]) release(ctx context.Context, lease *core.Lease) {
	ctx, cancel := context.WithTimeout(ctx, c.config.redisTimeout)
	defer cancel()
	_ = lease.Release(ctx) // one that cannot be released lapses, and guards nothing
}
