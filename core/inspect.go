package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// summaryHolders is how many holders a summary looks through for a live one.
const summaryHolders = 8

// Inspect says whether the lock name is held, and whether anyone waits for it.
func (c *Client) Inspect(ctx context.Context, name string) (LockInfo, error) {
	result, err := c.firstHolders(ctx, name, summaryHolders)
	if err != nil {
		return LockInfo{}, err
	}
	return newLockInfo(name, &result), nil
}

func newLockInfo(name string, result *store.Result) LockInfo {
	n := result.Census
	info := LockInfo{
		Name: name, Holders: n.Holders, Waiting: n.Waiting, Parked: n.Parked,
		Reserved: max(n.Reserved.Sub(result.Now), 0), LastToken: n.Token, Time: result.Now.Wall(),
		Paused: max(n.PauseEnd.Sub(result.Now), 0), NextGrant: max(n.NextGrant.Sub(result.Now), 0),
		Quarantine: max(result.QuarantineEnd.Sub(result.Now), 0),
	}
	live := slices.IndexFunc(result.Entries, func(e store.Entry) bool { return e.Deadline() > result.Now })
	info.Locked = live >= 0 || n.Holders > len(result.Entries)
	if len(result.Entries) > 0 {
		info.Holder = new(newRequest(&result.Entries[max(live, 0)], result.Now))
	}
	return info
}

// Holders yields the holders of the lock name. Like the other listings it
// fetches a page at a time, and ends after an error.
func (c *Client) Holders(ctx context.Context, name string) iter.Seq2[Request, error] {
	return c.requests(ctx, name, false)
}

// Line yields the waiters of the lock name in order, parked jobs included.
func (c *Client) Line(ctx context.Context, name string) iter.Seq2[Request, error] {
	return c.requests(ctx, name, true)
}

func (c *Client) requests(ctx context.Context, name string, line bool) iter.Seq2[Request, error] {
	return func(yield func(Request, error) bool) {
		if err := checkName(name); err != nil {
			yield(Request{}, err)
			return
		}
		position := 0
		for listed, err := range c.session.List(ctx, name, line) {
			if err != nil {
				yield(Request{}, err)
				return
			}
			r := newRequest(listed.Entry, listed.Now)
			if line {
				position++
				r.Position = position
			}
			if !yield(r, nil) {
				return
			}
		}
	}
}

// firstHolders returns the census of a lock, and its first n holders.
func (c *Client) firstHolders(ctx context.Context, name string, n int) (store.Result, error) {
	if err := checkName(name); err != nil {
		return store.Result{}, err
	}
	return c.session.Call(ctx, store.Inspect{Lock: name, Count: n})
}

// Locks yields every lock in use or paused whose name starts with prefix, which is plain
// text. It scans each primary in batches, in constant memory and in no order.
// As with SCAN, a lock can appear twice if Redis resizes its table meanwhile.
//
// An error about one lock comes with that lock's name, and the listing goes on
// if the caller does. Any other error ends it.
func (c *Client) Locks(ctx context.Context, prefix string) iter.Seq2[LockInfo, error] {
	return c.locks(ctx, prefix, LockInfo.inUse)
}

func (l LockInfo) inUse() bool { return l.Holders > 0 || l.Queued() || l.Paused > 0 }

// locks is Locks for the stored locks that are wanted.
func (c *Client) locks(ctx context.Context, prefix string, wanted func(LockInfo) bool) iter.Seq2[LockInfo, error] {
	return func(yield func(LockInfo, error) bool) {
		if c.session.Closed() {
			yield(LockInfo{}, ErrClosed)
			return
		}
		for names, err := range c.session.Store().Names(ctx, prefix) {
			if err != nil {
				yield(LockInfo{}, err)
				return
			}
			names = slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, store.OwnLockPrefix) })
			answers := make([]session.Answer, len(names))
			for i, name := range names {
				answers[i] = c.session.Start(ctx, store.Inspect{Lock: name, Count: summaryHolders})
			}
			for i, answer := range answers {
				result, err := c.session.Await(ctx, answer)
				info := newLockInfo(names[i], &result)
				if err == nil && !wanted(info) {
					continue
				}
				if !yield(info, err) || err != nil && !store.IsLastingRefusal(err) {
					return
				}
			}
		}
	}
}

// eachLock calls visit for each of the locks. It goes on past errors about single
// locks, and returns them together.
func eachLock(locks iter.Seq2[LockInfo, error], visit func(LockInfo) error) error {
	const most = 20 // an ACL can make every lock fail
	var errs []error
	failed := 0
	for lock, err := range locks {
		if err == nil {
			err = visit(lock)
		}
		if err == nil {
			continue
		}
		if lock.Name == "" || !store.IsLastingRefusal(err) {
			return errors.Join(append(errs, err)...)
		}
		if failed++; failed <= most {
			errs = append(errs, fmt.Errorf("lock %q: %w", lock.Name, err))
		}
	}
	if failed > most {
		errs = append(errs, fmt.Errorf("and %d more locks", failed-most))
	}
	return errors.Join(errs...)
}

// Clients returns the clients that hold or wait for locks whose names start
// with prefix, by host and process. It reads every request of those locks. If
// some cannot be read, the error names them, and the result covers the rest.
func (c *Client) Clients(ctx context.Context, prefix string) ([]ClientInfo, error) {
	byID := map[string]ClientInfo{}
	count := func(r Request) {
		if r.ID == "" || r.Detached {
			return
		}
		info, seen := byID[r.Client.ID]
		info.Client, info.Zombie = r.Client, r.Zombie && (info.Zombie || !seen)
		if r.State == StateHeld {
			info.Holding++
		} else {
			info.Waiting++
		}
		byID[r.Client.ID] = info
	}
	err := eachLock(c.Locks(ctx, prefix), func(lock LockInfo) error {
		if lock.Holders == 1 && lock.Waiting == 0 {
			count(*lock.Holder)
			return nil
		}
		for _, line := range []bool{false, true} {
			for r, err := range c.requests(ctx, lock.Name, line) {
				if err != nil {
					return err
				}
				count(r)
			}
		}
		return nil
	})
	clients := slices.SortedFunc(maps.Values(byID), func(a, b ClientInfo) int {
		x, y := a.Client, b.Client
		return cmp.Or(cmp.Compare(x.Host, y.Host), cmp.Compare(x.PID, y.PID), cmp.Compare(x.ID, y.ID))
	})
	return clients, err
}

// Finding is one result of [Client.Check].
type Finding struct {
	// Node is the address of the Redis primary, or the name of the database. It is empty for a
	// finding about the store as a whole.
	Node string
	// Topic is what was checked, in one word, such as "eviction".
	Topic string
	// Detail says what was found, and what to do about it.
	Detail string
	// Danger says that it endangers locks, or slows them down.
	Danger bool
}

// Check looks for what endangers locks or slows them down, and returns what is in order too.
// On each Redis primary it checks the version, the eviction policy, the replicas, the user's
// ACL, Pub/Sub, and whether a quarantine is under way. On a database it checks the tables, the
// durability, whether it takes writes, and notifications. On every store it takes and frees a
// scratch lock.
func (c *Client) Check(ctx context.Context) ([]Finding, error) {
	if c.session.Closed() {
		return nil, ErrClosed
	}
	found, err := c.session.Store().Check(ctx)
	findings := slicex.Map(found, func(f store.Finding) Finding { return Finding(f) })
	if err != nil {
		return findings, err
	}
	locking := Finding{Topic: "locking", Detail: "a scratch lock was taken and freed"}
	switch err := c.tryScratchLock(ctx); {
	case err == nil:
	case ctx.Err() != nil, errors.Is(err, ErrClosed):
		return findings, err
	default:
		locking.Danger, locking.Detail = true, "a scratch lock could not be taken and freed: "+err.Error()
	}
	return append(findings, locking), nil
}

// tryScratchLock goes to the session itself, so that the client's defaults and observers have
// no part in it. Nobody else wants the name, so a quarantine need not hold it up.
func (c *Client) tryScratchLock(ctx context.Context) error {
	request, _, err := c.session.Obtain(ctx, session.Wait{
		Lock:     "qlock:check:" + c.session.NewID(),
		Terms:    store.Terms{About: c.about, Weight: 1, Limit: 1},
		Start:    time.Now(),
		Observer: unobserved{},
		Mode:     session.Mode{BestEffort: true},
	})
	if err != nil {
		return err
	}
	released := request.Withdraw().Await(ctx)
	return errors.Join(released.Cause, released.Err)
}

// unobserved is a [session.Observer] that raises no events.
type unobserved struct{}

func (unobserved) Queued(*session.Request) {}

func (unobserved) Lost(*session.Request, error) {}
