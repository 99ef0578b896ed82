package dedupe

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
)

// checkInterval is how often a process that waits for a load looks at the entry.
const checkInterval = time.Second

// follow waits for the one load that has claimed the flights' keys, and finds out how it went.
func (c *Cache[T]) follow(ctx context.Context, flights []*flight[T], load loader[T]) {
	claim := flights[0].seen.nonce
	if err := c.waitForLoad(ctx, keysOf(flights), claim); err != nil {
		c.giveUp(err, flights...)
		return
	}
	note := sync.OnceValue(func() found { return c.store.read(ctx, c.noteKey(claim))[0] })
	var orphans []*flight[T]
	for i, current := range c.reread(ctx, flights) {
		switch f := flights[i]; {
		case current.err != nil:
			c.giveUp(current.err, f)
		case current.entry.nonce == claim:
			// The lock is free and the claim is still there, so its process is gone.
			f.seen, orphans = current.entry, append(orphans, f)
		case current.entry.supersedes(f.seen):
			c.end(f, outcome[T]{entry: current.entry})
		case note().err != nil:
			c.giveUp(note().err, f)
		case note().entry.kind == kindFailed:
			c.end(f, failure[T](decodeFailure(note().entry.body, c.config.errors)))
		default:
			// If a value cannot be stored, taking turns would cost the last process every
			// other one's load time.
			c.end(f, outcome[T]{entry: current.entry, bypass: note().entry.kind == kindUnstored})
		}
	}
	if len(orphans) > 0 {
		c.lead(ctx, orphans, load)
	}
}

// waitForLoad returns once the load that has claimed keys is over, or void for them all.
// Followers queue on its lock as readers, so that one release wakes them all.
func (c *Cache[T]) waitForLoad(ctx context.Context, keys []string, claim nonce) error {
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
			current := c.store.read(ctx, keys...)
			if !slices.ContainsFunc(current, func(f found) bool { return f.entry.nonce == claim }) {
				return errorOf(current)
			}
		}
	}
}
