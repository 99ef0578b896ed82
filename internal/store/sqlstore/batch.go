package sqlstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

// patience is for how long a batch holds up the next while its names are locked. A client
// that is stopped inside a transaction keeps them locked for much longer.
const patience = 100 * time.Millisecond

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
	store *Store
	calls []*call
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
	b.calls = slices.DeleteFunc(b.calls, n.refuseAgain)
	ctx, cancel := n.limit(context.Background())
	defer cancel()
	for stuck := false; len(b.calls) > 0; {
		if time.Since(start) > patience {
			n.backlog.add(b.calls)
			return
		}
		before, names := len(b.calls), b.names()
		if stuck {
			names = []string{b.calls[0].name}
		}
		b.try(ctx, names, patience)
		if stuck = len(b.calls) == before; stuck {
			time.Sleep(time.Since(start) / 8) // not every database can wait for a name
		}
	}
}

// names returns those of the calls, in order.
func (b *batch) names() []string {
	names := slicex.Map(b.calls, func(c *call) string { return c.name })
	slices.Sort(names)
	return slices.Compact(names)
}

// route is urgent if a call keeps or frees a lock.
func (b *batch) route() route {
	for _, c := range b.calls {
		switch c.Op.(type) {
		case store.Renew, store.RenewWaiters, store.Amend, store.Release:
			return urgent
		}
	}
	return usual
}

// try applies the calls of the names, under a context from [Store.limit]. It waits for a name
// only if that is the only one, so transactions cannot deadlock. After any failure but
// contention, it fails all the calls.
func (b *batch) try(ctx context.Context, names []string, wait time.Duration) {
	if len(names) > 1 {
		wait = 0
	}
	s := b.store
	err := reconnecting(ctx, s.sql, b.route(), func(via route) error { return b.apply(s.newTxn(ctx, via), names, wait) })
	if err != nil && classify(s.sql, err) != Contention {
		b.fail(s.explain(ctx, err))
	}
}

// apply runs t for the calls, and finishes those whose names it has locked. It leaves t behind
// when its context ends, since not every driver can be interrupted.
func (b *batch) apply(t *txn, names []string, wait time.Duration) error {
	calls := slices.Clone(b.calls)
	results, err := bounded.Call(t.ctx, func() (map[*call]outcome, error) {
		results := map[*call]outcome{}
		return results, t.do(names, wait, func(t *txn) {
			t.prefetch(calls)
			for _, c := range calls {
				if l := t.locks[c.name]; l != nil {
					result := t.apply(l, c.Op)
					results[c] = outcome{result, l.err}
				}
			}
		})
	})
	if err != nil {
		b.noteDoubt(t, err)
		return err
	}
	b.store.inbox.deliver(t.own...)
	if t.refusal != nil {
		t.refusal.until = time.Now().Add(refusalLife)
		b.store.refusal.Store(t.refusal)
	}
	b.calls = slices.DeleteFunc(b.calls, func(c *call) bool {
		o, applied := results[c]
		if applied { // nothing is written of a lock that is found damaged, even later in the batch
			b.finish(c, o.result, cmp.Or(o.err, t.locks[c.name].err))
		}
		return applied
	})
	return nil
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

// noteDoubt marks the calls of t if it may have been committed in spite of err.
func (b *batch) noteDoubt(t *txn, err error) {
	rolledBack := slices.Contains([]Failure{Refusal, ReadOnly, Contention, NoSchema}, classify(b.store.sql, err))
	if !t.committing.Load() || rolledBack && t.ctx.Err() == nil {
		return
	}
	for _, c := range b.calls {
		c.replayed = c.replayed || t.locks[c.name] != nil
	}
	if len(t.own) > 0 { // they may be true, and a replay does not produce them again
		b.store.config.Dispatch.Listener.Resync()
	}
}

func (b *batch) fail(err error) {
	for _, c := range b.calls {
		c.fail(err)
	}
	b.calls = nil
}
