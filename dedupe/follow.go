package dedupe

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
)

// checkInterval is how often a process that waits for a load looks at the entry.
const checkInterval = time.Second

// follow waits for the load that has claimed the key, and finds out how it went.
func (c *Cache[T]) follow(ctx context.Context, f *flight[T], seen entry) outcome[T] {
	if err := c.waitForLoad(ctx, f.key, seen); err != nil {
		return c.giveUp(f, err)
	}
	c.flights.close(f)
	current, err := c.store.read(ctx, f.key)
	switch {
	case err != nil:
		return c.giveUp(f, err)
	case current.nonce == seen.nonce:
		// The lock is free and the claim is still there, so its process is gone.
		return c.lead(ctx, f, current)
	case current.supersedes(seen):
		return outcome[T]{entry: current}
	}

	note, err := c.store.read(ctx, c.noteKey(seen.nonce))
	switch {
	case err != nil:
		return c.giveUp(f, err)
	case note.kind == kindFailed:
		return failure[T](fmt.Errorf("%w in another process: %s", ErrLoadFailed, strings.ToValidUTF8(string(note.body), "")))
	case note.kind == kindUnstored:
		// Taking turns would cost the last process every other one's load time.
		return outcome[T]{bypass: true}
	}
	return outcome[T]{entry: current}
}

// waitForLoad returns once the load that seen names is over or void. Followers
// queue on its lock as readers, so that one release wakes them all.
func (c *Cache[T]) waitForLoad(ctx context.Context, key string, seen entry) error {
	waitCtx, stop := context.WithCancel(ctx)
	defer stop()
	granted := make(chan error, 1)
	go func() {
		lease, err := c.locks.Acquire(waitCtx, c.lockName(seen.nonce), core.Shared())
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
			if current, err := c.store.read(ctx, key); err != nil || current.nonce != seen.nonce {
				return err
			}
		}
	}
}
