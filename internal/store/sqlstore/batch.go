package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

const (
	// patience is for how long a batch holds up the next while its names are locked. A client
	// that is stopped inside a transaction keeps them locked for much longer.
	patience = 100 * time.Millisecond
	// retryGap is the pause between the tries after that.
	retryGap = 20 * time.Millisecond
	// retries is how often a batch is sent again after an outage, such as a stale connection.
	retries = 2
)

// batch takes calls to the database. It applies those whose names it can lock, and tries
// again with the rest.
type batch struct {
	store    *Store
	calls    []*dispatch.Call // those without an outcome
	start    time.Time
	failures int
	replayed bool // an earlier try may have been committed
}

type outcome struct {
	result store.Result
	err    error
}

// node is the store as its dispatcher sees it.
type node struct{ *Store }

// Suspect does nothing, since the driver's pool finds a new server by itself.
func (node) Suspect() {}

func (n node) Apply(calls []*dispatch.Call) {
	b := &batch{store: n.Store, calls: slices.Clone(calls), start: time.Now()}
	for alone := false; len(b.calls) > 0; {
		if time.Since(b.start) > patience {
			go b.persist()
			return
		}
		// Names are waited for one at a time, so transactions cannot deadlock.
		before := len(b.calls)
		b.try(true, alone)
		if alone = len(b.calls) == before; alone {
			time.Sleep(time.Since(b.start) / 8) // not every database can wait for a name
		}
	}
}

// persist goes on in the background. It waits for no name, and so keeps no connection.
func (b *batch) persist() {
	for b.try(false, false); len(b.calls) > 0; b.try(false, false) {
		if timeout := b.store.config.Dispatch.Timeout; time.Since(b.start) > timeout {
			b.fail(store.TransientError(fmt.Sprintf("another transaction has had the lock's row for %v", timeout)))
			return
		}
		time.Sleep(retryGap)
	}
}

// try runs one transaction, for all the calls or, with alone, for those of the first name.
func (b *batch) try(mayWait, alone bool) {
	s, byName := b.store, map[string][]*dispatch.Call{}
	for _, c := range b.calls {
		byName[s.nameOf(c.Op)] = append(byName[s.nameOf(c.Op)], c)
	}
	names := slices.Sorted(maps.Keys(byName))
	if alone {
		names = []string{s.nameOf(b.calls[0].Op)}
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.config.Dispatch.Timeout)
	defer cancel()
	results := map[*dispatch.Call]outcome{}
	t := s.transact(ctx, names, mayWait && len(names) == 1, func(t *txn) {
		for _, name := range names {
			for _, c := range byName[name] {
				if l := t.locks[name]; l != nil {
					result := t.apply(l, c.Op)
					results[c] = outcome{result, l.err}
				}
			}
		}
	})
	if t.err != nil {
		b.recover(ctx, t)
		return
	}
	s.inbox.deliver(t.own...)
	b.calls = slices.DeleteFunc(b.calls, func(c *dispatch.Call) bool {
		o, applied := results[c]
		if applied { // nothing is written of a lock that is found damaged, even later in the batch
			b.finish(c, o.result, cmp.Or(o.err, t.locks[s.nameOf(c.Op)].err))
		}
		return applied
	})
}

func (b *batch) finish(c *dispatch.Call, result store.Result, err error) {
	if err != nil {
		c.Finish(store.Result{}, err)
		return
	}
	if _, isRelease := c.Op.(store.Release); isRelease && b.replayed && result.State == store.Absent {
		result.State = store.Released // an eviction would have left a tombstone, so the first copy removed it
	}
	result.Replayed = b.replayed
	b.store.inbox.note(result)
	c.Finish(result, nil)
}

// recover fails the calls after the error of t, unless another try may help.
func (b *batch) recover(ctx context.Context, t *txn) {
	failure := b.store.sql.Classify(t.err)
	if errors.Is(t.err, store.ErrRefused) {
		b.fail(t.err)
		return
	}
	b.replayed = b.replayed || t.committing && failure == Outage
	if failure == Outage && ctx.Err() == nil && b.failures < retries {
		b.failures++
	} else if failure != Contention {
		b.fail(b.store.explain(t.err))
	}
}

func (b *batch) fail(err error) {
	for _, c := range b.calls {
		c.Fail(store.Result{Replayed: b.replayed}, err)
	}
	b.calls = nil
}
