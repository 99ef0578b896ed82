package dedupe

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/bounded"
)

const (
	// noteTTL only has to outlast the waiters' waking.
	noteTTL    = 10 * time.Second
	maxNoteLen = 1024
	// refreshPause follows a failed load, or every stale hit would try again.
	refreshPause = time.Second
)

// lead claims the key, if it is still as seen, and loads it.
//
// The lock is named after the claim rather than the key, and is taken before
// anyone can learn that name. So it is free exactly when this load is over, and
// a load that a Delete has voided does not hold up the next.
func (c *Cache[T]) lead(ctx context.Context, f *flight[T], seen entry) outcome[T] {
	claim := seen
	if !seen.answers() {
		claim = entry{}
	}
	rand.Read(claim.nonce[:])
	claim.stored = claim.header()

	lease, err := c.lock(ctx, claim.nonce)
	if err != nil {
		return c.giveUp(f, err)
	}

	c.flights.reopen(f, claim.stored)
	// A claim is never sent twice: the slower copy could arrive after a Delete,
	// and bring back the nonce that it had voided.
	current, err := c.store.swapOnce(ctx, f.key, change{
		from: seen.stored, to: claim, keepBody: claim.answers(),
		ttl: max(c.config.keepFor(claim), c.config.claimFor()),
	})
	if errors.Is(err, errUnsure) {
		// Nothing loads under this nonce. If it did land, it is taken over.
		c.release(ctx, lease)
		c.flights.close(f)
		if current, err = c.store.read(ctx, f.key); err == nil {
			return outcome[T]{entry: current}
		}
	}
	if err != nil {
		go c.release(ctx, lease)
		return c.giveUp(f, err)
	}
	if current.nonce != claim.nonce {
		go c.release(ctx, lease)
		return outcome[T]{entry: current}
	}

	// The load does not depend on the lease. If that is lost, another process
	// takes over the claim, and this one's write is refused.
	out := c.load(ctx, f.request)
	if err := c.publish(ctx, f.key, claim, out); err != nil {
		c.log.unstored.warn(f.key, err)
		go c.release(ctx, lease)
		return out
	}
	// A program may exit as soon as it has its value, so wake the others first.
	c.release(ctx, lease)
	return out
}

// lock takes the lock of a new claim. If it arrives after the timeout, it guards
// nothing and lapses at its TTL.
func (c *Cache[T]) lock(ctx context.Context, n nonce) (*core.Lease, error) {
	var lease *core.Lease
	errs := make(chan error, 1)
	c.locking.Submit(&bounded.Task[*core.Lease]{
		Values: ctx,
		Run: func(ctx context.Context) (*core.Lease, error) {
			return c.locks.TryAcquire(ctx, c.lockName(n), core.WithTTL(c.config.claimFor()))
		},
		Finish: func(taken *core.Lease, err error) {
			lease = taken
			errs <- err
		},
	})
	err := <-errs
	return lease, err
}

// publish replaces claim with what came of its load.
func (c *Cache[T]) publish(ctx context.Context, key string, claim entry, out outcome[T]) error {
	next := change{from: claim.stored} // as it stands, this deletes the key
	var note entry
	switch {
	case errors.Is(out.err, ErrLoadFailed):
		message := strings.TrimPrefix(out.err.Error(), ErrLoadFailed.Error()+": ")
		note = entry{kind: kindFailed, body: []byte(message[:min(len(message), maxNoteLen)])}
		next.to, next.keepBody = claim, true
		next.to.refreshAfter = time.Now().Add(min(refreshPause, c.config.ttl))
	case errors.Is(out.err, errClosed):
		next.to, next.keepBody = claim, true // with no note, so another process loads
	case !out.entry.answers():
		note = entry{kind: kindUnstored}
	default:
		if err := c.checkSize(out.entry.body); err != nil {
			c.log.unstored.warn(key, err)
			note = entry{kind: kindUnstored}
		} else {
			next.to = out.entry
		}
	}
	next.to.nonce = nonce{}
	next.ttl = c.config.keepFor(next.to)

	// A note has a key of its own, so that it reaches this load's waiters and no
	// one else, even if the entry is claimed again before they look. It is written
	// first: whoever finds the claim gone must find the note.
	if note.kind != kindNone {
		if err := c.store.set(ctx, c.noteKey(claim.nonce), note, noteTTL); isOutage(err) {
			return err
		}
	}
	_, err := c.store.swap(ctx, key, next)
	return err
}

func (c *Cache[T]) release(ctx context.Context, lease *core.Lease) {
	ctx, cancel := context.WithTimeout(ctx, c.config.redisTimeout)
	defer cancel()
	_ = lease.Release(ctx) // one that cannot be released lapses, and guards nothing
}
