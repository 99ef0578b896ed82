package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

const (
	// patience is for how long a batch holds up the next while its names are locked. A client
	// that is stopped inside a transaction keeps them locked for much longer.
	patience = 100 * time.Millisecond
	// retries is how often a batch is sent again after an outage, such as a stale connection.
	retries = 2
)

// call is one that has no outcome yet.
type call struct {
	*dispatch.Call
	name     string // that a transaction must lock for it
	start    time.Time
	replayed bool // an earlier try may have been committed
}

func (c *call) fail(err error) { c.Fail(store.Result{Replayed: c.replayed}, err) }

// batch takes calls to the database. It applies those whose names it can lock, and tries
// again with the rest.
type batch struct {
	store    *Store
	calls    []*call
	failures int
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
	b, start := &batch{store: n.Store}, time.Now()
	for _, c := range calls {
		b.calls = append(b.calls, &call{Call: c, name: n.nameOf(c.Op), start: start})
	}
	for stuck := false; len(b.calls) > 0; {
		if time.Since(start) > patience {
			n.backlog.add(b.calls)
			return
		}
		before, names := len(b.calls), b.names()
		if stuck {
			names = []string{b.calls[0].name}
		}
		b.try(names, patience)
		if stuck = len(b.calls) == before; stuck {
			time.Sleep(time.Since(start) / 8) // not every database can wait for a name
		}
	}
}

// names returns those of the calls, in order.
func (b *batch) names() []string {
	names := make([]string, len(b.calls))
	for i, c := range b.calls {
		names[i] = c.name
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// try runs one transaction for the calls of the names. It waits for a name only if that is
// the only one, so transactions cannot deadlock.
func (b *batch) try(names []string, wait time.Duration) {
	s, results := b.store, map[*call]outcome{}
	if len(names) > 1 {
		wait = 0
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.config.Dispatch.Timeout)
	defer cancel()
	t := s.transact(ctx, names, wait, func(t *txn) {
		t.prefetch(b.calls)
		for _, c := range b.calls {
			if l := t.locks[c.name]; l != nil {
				result := t.apply(l, c.Op)
				results[c] = outcome{result, l.err}
			}
		}
	})
	if t.err != nil {
		b.recover(ctx, t)
		return
	}
	s.inbox.deliver(t.own...)
	b.calls = slices.DeleteFunc(b.calls, func(c *call) bool {
		o, applied := results[c]
		if applied { // nothing is written of a lock that is found damaged, even later in the batch
			b.finish(c, o.result, cmp.Or(o.err, t.locks[c.name].err))
		}
		return applied
	})
}

func (b *batch) finish(c *call, result store.Result, err error) {
	if err != nil {
		c.Finish(store.Result{}, err)
		return
	}
	if _, isRelease := c.Op.(store.Release); isRelease && c.replayed && result.State == store.Absent {
		result.State = store.Released // an eviction would have left a tombstone, so the first copy removed it
	}
	result.Replayed = c.replayed
	b.store.inbox.note(result)
	c.Finish(result, nil)
}

// recover fails the calls after the error of t, unless another try may help.
func (b *batch) recover(ctx context.Context, t *txn) {
	failure := b.store.sql.Classify(t.err)
	if errors.Is(t.err, store.ErrRefused) { // it is the store's own, not the driver's
		failure = Refusal
	}
	if t.committing && failure == Outage {
		for _, c := range b.calls {
			c.replayed = c.replayed || t.locks[c.name] != nil
		}
		if len(t.own) > 0 { // they may be true, and a replay does not produce them again
			b.store.config.Dispatch.Listener.Resync()
		}
	}
	if failure == Outage && ctx.Err() == nil && b.failures < retries {
		b.failures++
	} else if failure != Contention {
		b.fail(b.store.explain(t.err))
	}
}

func (b *batch) fail(err error) {
	for _, c := range b.calls {
		c.fail(err)
	}
	b.calls = nil
}
