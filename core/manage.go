package core

import (
	"context"
	"iter"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Removed counts the requests that a call took out, and the locks that had any.
// It is valid after an error too, for the part that is known to be done.
type Removed struct{ Locks, Holders, Waiters int }

func (r *Removed) add(n store.Removed) {
	if n != (store.Removed{}) {
		r.Locks, r.Holders, r.Waiters = r.Locks+1, r.Holders+n.Holders, r.Waiters+n.Waiters
	}
}

// Sweep removes the holders and waiters whose time has run out from every lock
// whose name starts with prefix. It harms no live request. Locks sweep
// themselves whenever they are used, so this only tidies up sooner.
//
// If some locks cannot be read, the rest are swept, and the error names those.
func (c *Client) Sweep(ctx context.Context, prefix string) (Removed, error) {
	return removeFromAll(c.Locks(ctx, prefix), func(name string) (total store.Removed, _ error) {
		for {
			result, err := c.session.Call(ctx, store.Tend{Lock: name})
			total.Holders += result.Swept.Holders
			total.Waiters += result.Swept.Waiters
			if err != nil || !result.More {
				return total, err
			}
		}
	})
}

// ExtendLock adds d to every timed holder of the lock name, whoever it is, and
// returns their number. The holders are told at once.
func (c *Client) ExtendLock(ctx context.Context, name string, d time.Duration) (int, error) {
	if d <= 0 || d > maxDuration {
		return 0, invalid("ExtendLock(%v): the extension must be positive, and at most ten years", d)
	}
	extended := 0
	for holder, err := range c.Holders(ctx, name) {
		if err != nil {
			return extended, err
		}
		if holder.TimeLeft == 0 {
			continue
		}
		result, err := c.session.Call(ctx, store.Amend{Lock: name, ID: holder.ID, TTL: min(holder.TTL+d, maxDuration)})
		if err != nil {
			return extended, err
		}
		if result.State == store.Held {
			extended++
			c.newTrace(ctx, &options{metadata: holder.Metadata}).
				report(Event{Kind: EventExtended, Name: name, RequestID: holder.ID, Token: holder.Token})
		}
	}
	return extended, nil
}

func removeFromAll(locks iter.Seq2[LockInfo, error], remove func(name string) (store.Removed, error)) (Removed, error) {
	var removed Removed
	// A scan can repeat a name, and a second eviction would hit the successor.
	seen := map[string]bool{}
	err := eachLock(locks, func(lock LockInfo) error {
		if seen[lock.Name] {
			return nil
		}
		n, err := remove(lock.Name)
		if removed.add(n); n != (store.Removed{}) {
			seen[lock.Name] = true
		}
		return err
	})
	return removed, err
}
