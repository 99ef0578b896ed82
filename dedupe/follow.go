package dedupe

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/backend"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

// checkInterval is how often a process that waits for a load looks at the entry.
const checkInterval = time.Second

// follow waits for the one load that has claimed the flights' keys, and finds out how it went.
func (c *Cache[T]) follow(ctx context.Context, flights []*flight[T], load loader[T]) {
	claim := flights[0].seen.Nonce
	if err := c.waitForLoad(ctx, keysOf(flights), claim); err != nil {
		c.giveUp(err, flights...)
		return
	}
	note := sync.OnceValue(func() backend.Found { return c.backend.Read(ctx, c.noteKey(claim))[0] })
	var orphans []*flight[T]
	for i, current := range c.reread(ctx, flights) {
		switch f := flights[i]; {
		case current.Err != nil:
			c.giveUp(current.Err, f)
		case current.Entry.Nonce == claim:
			// The lock is free and the claim is still there, so its process is gone.
			f.seen, orphans = current.Entry, append(orphans, f)
		case current.Entry.Supersedes(f.seen):
			c.end(f, outcome[T]{entry: current.Entry})
		case note().Err != nil:
			c.giveUp(note().Err, f)
		case note().Entry.Kind == entry.Failed:
			c.end(f, failure[T](decodeFailure(note().Entry.Body, c.config.errors)))
		default:
			// If a value cannot be stored, taking turns would cost the last process every
			// other one's load time.
			c.end(f, outcome[T]{entry: current.Entry, bypass: note().Entry.Kind == entry.Unstored})
		}
	}
	if len(orphans) > 0 {
		c.lead(ctx, orphans, load)
	}
}

// waitForLoad returns once the load that has claimed keys is over, or void for them all.
// Followers queue on its lock as readers, so that one release wakes them all.
func (c *Cache[T]) waitForLoad(ctx context.Context, keys []string, claim entry.Nonce) error {
	waitCtx, stop := context.WithCancel(ctx)
	defer stop()
	granted := make(chan error, 1)
	go func() {
		lease, err := c.locks.Acquire(waitCtx, c.lockName(claim), core.Shared(), core.WithoutDefaults(), bestEffort)
		granted <- err
		if err == nil {
			c.release(ctx, lease)
		}
	}()

	// The lock says nothing of a Set, a Delete or an outage.
	check := time.NewTicker(checkInterval)
	defer check.Stop()
	for {
		select {
		case err := <-granted:
			return err
		case <-check.C:
			current := c.backend.Read(ctx, keys...)
			if !slices.ContainsFunc(current, func(f backend.Found) bool { return f.Entry.Nonce == claim }) {
				return backend.FirstError(current)
			}
		}
	}
}
