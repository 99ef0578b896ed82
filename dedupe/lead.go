package dedupe

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/backend"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/slicex"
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
	claim := entry.NewNonce()
	lease, err := c.lock(ctx, claim)
	if err != nil {
		c.giveUp(err, flights...)
		return
	}
	won, unsure := c.claim(ctx, flights, claim)
	items := slicex.Map(won, func(f *flight[T]) item { return f.item })
	var outcomes []outcome[T]
	if len(won) > 0 {
		// The load does not depend on the lease. If that is lost, another process
		// takes over the claims, and this one's writes are refused.
		outcomes = c.load(ctx, items, load)
		err = c.publish(ctx, items, outcomes)
	}
	if err != nil {
		c.log.unstored(items[0].key, err)
		go c.release(ctx, lease) // the server may hang, and the callers have their values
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
func (c *Cache[T]) claim(ctx context.Context, flights []*flight[T], n entry.Nonce) (won, unsure []*flight[T]) {
	changes := make([]backend.Change, len(flights))
	for i, f := range flights {
		claimed := f.seen
		if !claimed.Answers() {
			claimed = entry.Entry{}
		}
		claimed.Nonce = n
		claimed.Stored = claimed.Header()
		changes[i] = backend.Change{
			Key: f.key, From: f.seen.Stored, To: claimed, KeepBody: claimed.Answers(),
			TTL: max(c.config.keepFor(claimed), c.config.claimFor()),
		}
		f.seen = claimed
		c.flights.reopen(f, claimed.Stored)
	}
	// A claim is never sent twice: the slower copy could arrive after a Delete,
	// and bring back the nonce that it had voided.
	for i, current := range c.backend.Swap(ctx, true, changes...) {
		switch f := flights[i]; {
		case errors.Is(current.Err, backend.ErrUnsure):
			unsure = append(unsure, f)
		case current.Entry.Nonce == n:
			won = append(won, f)
		default:
			c.endAsFound(f, current)
		}
	}
	return won, unsure
}

// endAsFound has a flight's callers go on from what is stored.
func (c *Cache[T]) endAsFound(f *flight[T], current backend.Found) {
	if current.Err != nil {
		c.giveUp(current.Err, f)
	} else {
		c.end(f, outcome[T]{entry: current.Entry})
	}
}

// bestEffort marks a claim's lock, which only saves work. A second load is better than
// none while Redis may have lost data, and a cache's Redis often evicts.
var bestEffort = session.WithMode[core.Option](session.Mode{BestEffort: true})

// newLocking returns the runner of a cache's requests for locks.
func newLocking(timeout time.Duration, closed <-chan struct{}) *bounded.Runner[*core.Lease] {
	refused := func(err error) bool { return errors.Is(err, core.ErrRefused) }
	return bounded.NewRunner[*core.Lease](bounded.Config{
		Limit:   256, // the lock client sends them in batches, so the size of a pool is no bound
		Timeout: timeout, MaxTimeouts: 5, Done: closed,
		IsAnswer: refused, IsOutage: func(err error) bool { return !refused(err) },
	})
}

// lock takes the lock of a new claim. If it arrives after the timeout, it guards
// nothing and expires at its TTL.
func (c *Cache[T]) lock(ctx context.Context, n entry.Nonce) (*core.Lease, error) {
	try := func(ctx context.Context) (*core.Lease, error) {
		return c.locks.TryAcquire(ctx, c.lockName(n), core.WithTTL(c.config.claimFor()), core.WithoutDefaults(), bestEffort)
	}
	return c.locking.Do(ctx, &bounded.Task[*core.Lease]{Values: ctx, Run: try})
}

// publish replaces the claims that the items have seen with what came of their load.
func (c *Cache[T]) publish(ctx context.Context, items []item, outcomes []outcome[T]) error {
	var note entry.Entry
	changes := make([]backend.Change, len(items))
	for i, it := range items {
		var own entry.Entry
		if changes[i], own = c.replacement(it, outcomes[i]); own.Kind != entry.None {
			note = own
		}
	}
	// A note has a key of its own, so that it reaches this load's waiters and no
	// one else, even if an entry is claimed again before they look. It is written
	// first: whoever finds a claim gone must find the note.
	if note.Kind != entry.None {
		if err := c.backend.Note(ctx, c.noteKey(items[0].seen.Nonce), note, noteTTL); err != nil {
			return err
		}
	}
	return backend.FirstError(c.backend.Swap(ctx, false, changes...))
}

// replacement returns the change that ends a claim, and any note for its waiters.
func (c *Cache[T]) replacement(it item, out outcome[T]) (next backend.Change, note entry.Entry) {
	next = backend.Change{Key: it.key, From: it.seen.Stored} // as it stands, this deletes the key
	switch {
	case errors.Is(out.err, ErrLoadFailed):
		note = entry.Entry{Kind: entry.Failed, Body: encodeFailure(out.err, c.config.errors)}
		next.To, next.KeepBody = it.seen, true
		next.To.RefreshAfter = time.Now().Add(min(refreshPause, c.config.ttl))
	case errors.Is(out.err, errClosed):
		next.To, next.KeepBody = it.seen, true // with no note, so another process loads
	case !out.entry.Answers() || out.entry.FreshUntil.IsZero():
		note = entry.Entry{Kind: entry.Unstored}
	default:
		if err := c.checkSize(out.entry.Body); err != nil {
			c.log.unstored(it.key, err)
			note = entry.Entry{Kind: entry.Unstored}
		} else {
			next.To = out.entry
		}
	}
	next.To.Nonce = entry.Nonce{}
	next.TTL = c.config.keepFor(next.To)
	return next, note
}

func (c *Cache[T]) release(ctx context.Context, lease *core.Lease) {
	ctx, cancel := context.WithTimeout(ctx, c.config.timeout)
	defer cancel()
	_ = lease.Release(ctx) // one that cannot be released expires, and guards nothing
}
