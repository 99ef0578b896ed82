package core

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/jobs/parking"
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

// ForceUnlock evicts the holders of the lock name, and returns their number. Each is told
// with [ErrLost]. The lock passes on once its client has cancelled the work's context or,
// if that client does not answer, when its lease expires. A detached lease has nobody to
// tell, and is freed at once.
//
// The call waits up to half a second for the lock to pass on. To evict only holders that you have
// seen, use [Client.Evict].
func (c *Client) ForceUnlock(ctx context.Context, name string) (int, error) {
	n, err := c.evictFrom(ctx, name, store.Evict{})
	return n.Holders, err
}

// Clear is [Client.ForceUnlock] that also empties the line, and resets the schedule
// of a rate. Waiters fail with [ErrLost]. Jobs are not lost: they come back and line up anew.
//
// If the lock's key is damaged, or holds another program's value, Clear deletes
// it and counts one lock. It leaves a key of a newer release alone.
func (c *Client) Clear(ctx context.Context, name string) (Removed, error) {
	return c.evictFrom(ctx, name, store.Evict{Waiters: true})
}

// ForceUnlockAll is [Client.ForceUnlock] for every lock whose name starts with
// prefix. It leaves alone those that cannot be read, and its error names them.
func (c *Client) ForceUnlockAll(ctx context.Context, prefix string) (Removed, error) {
	return removeFromAll(c.Locks(ctx, prefix), func(name string) (store.Removed, error) { return c.evict(ctx, name, store.Evict{}) })
}

// ClearAll is [Client.Clear] for every lock whose name starts with prefix. It
// leaves alone those that cannot be read, and its error names them.
func (c *Client) ClearAll(ctx context.Context, prefix string) (Removed, error) {
	stored := c.locks(ctx, prefix, func(LockInfo) bool { return true }) // one that is not in use may have a schedule
	return removeFromAll(stored, func(name string) (store.Removed, error) { return c.evict(ctx, name, store.Evict{Waiters: true}) })
}

// EvictClients evicts the holders whose client matches from every lock whose name starts
// with prefix, as [Client.Evict] does.
//
// It also evicts a waiter of such a client that gets the lock meanwhile. Other waiters
// stay in line. Parked jobs and detached leases belong to no client, and stay.
func (c *Client) EvictClients(ctx context.Context, prefix string, match func(Identity) bool) (Removed, error) {
	if match == nil {
		return Removed{}, invalid("EvictClients: the function that matches clients is nil")
	}
	return removeFromAll(c.Locks(ctx, prefix), func(name string) (total store.Removed, _ error) {
		// Only the requests of this moment count, or a live client could keep it going.
		chosen := map[string]bool{}
		for _, line := range []bool{true, false} { // in this order, a grant in between hides none
			for r, err := range c.requests(ctx, name, line) {
				if err != nil {
					return total, err
				}
				if r.ID != "" && !r.Detached && !r.Revoked && match(r.Client) {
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
			var n Removed
			n, err = c.evictFrom(ctx, name, store.Evict{FirstToken: r.Token, LastToken: r.Token})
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
	if removed.add(n); err == nil && n.Holders > 0 {
		c.awaitConfirmations(ctx, name)
	}
	return removed, err
}

// awaitConfirmations gives evicted holders a moment to confirm. One that is alive and in
// reach needs a round trip, so its lock has passed on when the caller looks again.
func (c *Client) awaitConfirmations(ctx context.Context, name string) {
	const longest = 500 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	revoked := func(e store.Entry) bool {
		_, is := store.CutRevoked(e.ID)
		return is
	}
	for range (background.Backoff{Min: time.Millisecond, Max: longest, Growth: 1}).Tries(ctx) {
		result, err := c.firstHolders(ctx, name, store.Batch)
		if err != nil || !slices.ContainsFunc(result.Entries, revoked) {
			return
		}
	}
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
			result, err := c.session.Call(ctx, store.Check{Lock: name})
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

// Pause grants the lock name to nobody for d, in place of any earlier pause. Zero lifts a
// pause. Holders go on, waiters keep their order, and a rate's state stays as it is.
func (c *Client) Pause(ctx context.Context, name string, d time.Duration) error {
	if err := checkName(name); err != nil {
		return err
	}
	if d < 0 || d > maxDuration {
		return invalid("Pause(%v): a pause is from 0 to ten years", d)
	}
	_, err := c.session.Call(ctx, store.Pause{Lock: name, For: d})
	if err == nil {
		c.newTrace(ctx, &options{}).report(Event{Kind: EventPaused, Name: name, Pause: d})
	}
	return err
}

// PauseFor returns an error for a job's handler to return, as when a vendor has answered
// 429. The middleware then pauses the lock name for at least d, and puts the job back at its
// place in that line, at no cost in attempts. The lock must be one of the job's, and an
// empty name means its main one. Anywhere else the error is an ordinary failure.
//
// The error is a [*PauseError].
func PauseFor(name string, d time.Duration) error {
	return &PauseError{Name: name, For: pauseLength(d)}
}

func pauseLength(d time.Duration) time.Duration { return min(max(d, time.Millisecond), maxDuration) }

// PauseError is the error of [PauseFor], which a handler's test can find with [errors.As].
type PauseError = parking.PauseError
