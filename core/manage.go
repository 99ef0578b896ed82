package core

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/core/internal/store"
)

// Removed counts the requests that a call took out, and the locks that had any.
// It is valid after an error too, for the part that is known to be done.
type Removed struct{ Locks, Holders, Waiters int }

func (r *Removed) add(n store.Removed) {
	if n.Holders+n.Waiters > 0 {
		r.Locks, r.Holders, r.Waiters = r.Locks+1, r.Holders+n.Holders, r.Waiters+n.Waiters
	}
}

// ForceUnlock evicts the holders of the lock name, and returns their number.
// The next in line is served at once, and the evicted are told with [ErrLost]
// at the same time, so their work can overlap with the successor's.
func (c *Client) ForceUnlock(ctx context.Context, name string) (int, error) {
	n, err := c.evict(ctx, name, false)
	return n.Holders, err
}

// Clear is [Client.ForceUnlock] that also empties the line. Waiters fail with
// [ErrLost]. Jobs are not lost: they come back and line up anew.
func (c *Client) Clear(ctx context.Context, name string) (Removed, error) {
	var removed Removed
	n, err := c.evict(ctx, name, true)
	removed.add(n)
	return removed, err
}

// ForceUnlockAll is [Client.ForceUnlock] for every lock whose name starts with prefix.
func (c *Client) ForceUnlockAll(ctx context.Context, prefix string) (Removed, error) {
	return c.removeFromAll(ctx, prefix, func(name string) (store.Removed, error) { return c.evict(ctx, name, false) })
}

// ClearAll is [Client.Clear] for every lock whose name starts with prefix.
func (c *Client) ClearAll(ctx context.Context, prefix string) (Removed, error) {
	return c.removeFromAll(ctx, prefix, func(name string) (store.Removed, error) { return c.evict(ctx, name, true) })
}

// Sweep removes the holders and waiters whose time has run out from every lock
// whose name starts with prefix. It harms no live request. Locks sweep
// themselves whenever they are used, so this only tidies up sooner.
func (c *Client) Sweep(ctx context.Context, prefix string) (Removed, error) {
	return c.removeFromAll(ctx, prefix, func(name string) (total store.Removed, _ error) {
		for {
			result, err := c.call(ctx, &store.Op{Kind: store.Tend, Name: name})
			total.Holders += result.Removed.Holders
			total.Waiters += result.Removed.Waiters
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
		op := &store.Op{Kind: store.Amend, Name: name, ID: holder.ID, Terms: store.Terms{TTL: min(holder.TTL+d, maxDuration)}}
		result, err := c.call(ctx, op)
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

func (c *Client) evict(ctx context.Context, name string, line bool) (total store.Removed, err error) {
	if err := checkName(name); err != nil {
		return total, err
	}
	var id string
	// The bound on tokens keeps later batches from evicting the successors.
	for bound, n := int64(0), store.Batch; n == store.Batch && err == nil; {
		var result store.Result
		id = c.newID()
		result, err = c.call(ctx, &store.Op{Kind: store.Evict, Name: name, ID: id, Line: line, Token: bound})
		bound, n = result.Token, result.Removed.Holders+result.Removed.Waiters
		total.Holders += result.Removed.Holders
		total.Waiters += result.Removed.Waiters
	}
	if total != (store.Removed{}) {
		c.newTrace(ctx, &options{}).report(Event{Kind: EventForced, Name: name, RequestID: id})
	}
	return total, err
}

func (c *Client) removeFromAll(ctx context.Context, prefix string, remove func(name string) (store.Removed, error)) (Removed, error) {
	var removed Removed
	// A scan can repeat a name, and a second eviction would hit the successor.
	seen := map[string]bool{}
	for lock, err := range c.Locks(ctx, prefix) {
		if err != nil {
			return removed, err
		}
		if seen[lock.Name] {
			continue
		}
		n, err := remove(lock.Name)
		if removed.add(n); err != nil {
			return removed, err
		}
		if n != (store.Removed{}) {
			seen[lock.Name] = true
		}
	}
	return removed, nil
}
