package core

import (
	"cmp"
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Selection picks the requests that [Client.Evict] removes. Tokens and times only
// rise, so one made from a listing never covers a request that came after it.
// The zero Selection picks nothing.
type Selection struct {
	// FirstToken and LastToken bound the tokens of the holders to evict, both
	// included. For one holder, set both to its [Request.Token]. For all that a
	// [LockInfo] counted, set LastToken alone.
	FirstToken, LastToken int64
	// JoinedBy, unless it is zero, picks the waiters that had joined the line by
	// then, such as those counted at [LockInfo.Time].
	JoinedBy time.Time
}

// Evict removes the selected requests from the lock name, and no others, whoever
// has taken the lock or joined its line since they were seen. Its effect on them
// is that of [Client.Clear], and with JoinedBy it deletes a damaged key as Clear does.
func (c *Client) Evict(ctx context.Context, name string, which Selection) (Removed, error) {
	const pastAll = 1 << 53 // tokens and times are exact in Lua up to here
	if which.FirstToken < 0 || which.FirstToken > which.LastToken {
		return Removed{}, invalid("Evict: no tokens run from %d to %d", which.FirstToken, which.LastToken)
	}
	op := store.Evict{FirstToken: min(which.FirstToken, pastAll), LastToken: min(which.LastToken, pastAll)}
	if which.LastToken == 0 { // to the store that means all
		op.FirstToken = pastAll
	}
	if !which.JoinedBy.IsZero() {
		op.Waiters, op.JoinedBy = true, store.Time(min(max(which.JoinedBy.UnixMicro(), 1), pastAll))
	}
	return c.evictFrom(ctx, name, op)
}

// ForceUnlock evicts the holders of the lock name, and returns their number.
// The next in line is served at once, and the evicted are told with [ErrLost]
// at the same time, so their work can overlap with the successor's. To evict
// only holders that you have seen, use [Client.Evict].
func (c *Client) ForceUnlock(ctx context.Context, name string) (int, error) {
	n, err := c.evict(ctx, name, store.Evict{})
	return n.Holders, err
}

// Clear is [Client.ForceUnlock] that also empties the line. Waiters fail with
// [ErrLost]. Jobs are not lost: they come back and line up anew.
//
// If the lock's key is damaged, or holds another program's value, Clear deletes
// it and counts one lock. It leaves a key of a newer release alone.
func (c *Client) Clear(ctx context.Context, name string) (Removed, error) {
	return c.evictFrom(ctx, name, store.Evict{Waiters: true})
}

// ForceUnlockAll is [Client.ForceUnlock] for every lock whose name starts with
// prefix. It leaves alone those that cannot be read, and its error names them.
func (c *Client) ForceUnlockAll(ctx context.Context, prefix string) (Removed, error) {
	return c.removeFromAll(ctx, prefix, func(name string) (store.Removed, error) { return c.evict(ctx, name, store.Evict{}) })
}

// ClearAll is [Client.Clear] for every lock whose name starts with prefix. It
// leaves alone those that cannot be read, and its error names them.
func (c *Client) ClearAll(ctx context.Context, prefix string) (Removed, error) {
	return c.removeFromAll(ctx, prefix, func(name string) (store.Removed, error) { return c.evict(ctx, name, store.Evict{Waiters: true}) })
}

// EvictClients evicts the holders whose client matches from every lock whose name starts
// with prefix, as [Client.Evict] does. It spares a wait for the liveness timeout when a
// host or a process is known to be dead.
//
// It also evicts a waiter of such a client that gets the lock as a result. Other waiters
// lapse by themselves. Parked jobs and detached leases belong to no client, and stay.
func (c *Client) EvictClients(ctx context.Context, prefix string, match func(Identity) bool) (Removed, error) {
	if match == nil {
		return Removed{}, invalid("EvictClients: the function that matches clients is nil")
	}
	return c.removeFromAll(ctx, prefix, func(name string) (total store.Removed, _ error) {
		// Only the requests of this moment count, or a live client could keep it going.
		chosen := map[string]bool{}
		for _, line := range []bool{true, false} { // in this order, a grant in between hides none
			for r, err := range c.requests(ctx, name, line) {
				if err != nil {
					return total, err
				}
				if r.ID != "" && !r.Detached && match(r.Client) {
					chosen[r.ID] = true
				}
			}
		}
		for before := 0; len(chosen) != before; {
			before = len(chosen)
			n, err := c.evictHolders(ctx, name, chosen)
			if total.Holders += n; err != nil {
				return total, err
			}
		}
		return total, nil
	})
}

// evictHolders evicts the holders whose ids are chosen, and takes them out of that set.
func (c *Client) evictHolders(ctx context.Context, name string, chosen map[string]bool) (evicted int, _ error) {
	for r, err := range c.Holders(ctx, name) {
		if err == nil && chosen[r.ID] {
			delete(chosen, r.ID)
			var n store.Removed
			n, err = c.evict(ctx, name, store.Evict{FirstToken: r.Token, LastToken: r.Token})
			evicted += n.Holders
		}
		if err != nil {
			return evicted, err
		}
	}
	return evicted, nil
}

func (c *Client) evictFrom(ctx context.Context, name string, op store.Evict) (removed Removed, _ error) {
	n, err := c.evict(ctx, name, op)
	removed.add(n)
	return removed, err
}

// evict goes through the lock in batches, with the bounds in op.
func (c *Client) evict(ctx context.Context, name string, op store.Evict) (total store.Removed, err error) {
	if err := checkName(name); err != nil {
		return total, err
	}
	op.Lock = name
	for more := true; more; more = op.After != "" {
		op.ID = c.session.NewID()
		var result store.Result
		if result, err = c.session.Call(ctx, op); err != nil {
			break
		}
		total.Holders += result.Eviction.Holders
		total.Waiters += result.Eviction.Waiters
		total.Damaged = total.Damaged || result.Eviction.Damaged
		// The first batch fixes the bounds, so that later ones spare newcomers.
		op.LastToken, op.JoinedBy, op.After = cmp.Or(result.Eviction.LastToken, 1), cmp.Or(op.JoinedBy, result.Now), result.Eviction.Next
	}
	if total != (store.Removed{}) {
		c.newTrace(ctx, &options{}).report(Event{Kind: EventForced, Name: name, RequestID: op.ID})
	}
	return total, err
}
