package dedupe

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/calls"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/slicex"
)

const (
	// maxFlights is how many flights a caller sits through before it loads for itself.
	// A key that is deleted faster than it loads could otherwise starve the callers
	// in a process that keeps losing the claim. Each load takes two flights: one to
	// lose the claim and one to wait.
	maxFlights = 6
	// nestedWait is how long a caller inside a loader of GetMany waits for another's
	// load. That one may in turn wait for a key that the first has claimed.
	nestedWait = time.Second
)

var errClosed = fmt.Errorf("dedupe: %w", core.ErrClosed)

// awaitLoads answers the missing queries from loads that all processes share. It answers
// those that cannot be shared, the unread among them, from a load of this process's own.
func (c *Cache[T]) awaitLoads(ctx context.Context, missing, unread []*query[T], load loader[T]) {
	outer, all := loadOf(ctx), slices.Concat(missing, unread)
	done, err := c.beginWait(outer, idsOf(itemsOf(all)))
	if err != nil {
		for _, q := range all {
			q.answer, q.result = answer[T]{err: err}, Miss
		}
		return
	}
	defer done()
	var pending []*query[T]
	alone := slices.Clip(unread)
	for _, q := range missing {
		if outer.has(q.id) { // its claim is held by a load that waits for this call
			alone = append(alone, q)
		} else {
			pending = append(pending, q)
		}
	}
	shared := pending
	for round := 0; round < maxFlights && len(pending) > 0; round++ {
		pending = c.awaitFlights(ctx, pending, load)
	}
	for _, q := range shared {
		if q.result != Miss {
			alone = append(alone, q)
		}
	}
	if len(alone) > 0 {
		c.loadAlone(ctx, alone, load)
	}
}

// awaitFlights sits through one flight for each query, and gives those that it answers the
// result Miss. It returns those that should try another.
func (c *Cache[T]) awaitFlights(ctx context.Context, queries []*query[T], load loader[T]) (again []*query[T]) {
	var patience <-chan struct{}
	if loadOf(ctx).isInBatch() {
		limit, cancel := context.WithTimeout(context.Background(), min(nestedWait, c.config.loadTimeout/4))
		defer cancel()
		patience = limit.Done()
	}
	flights, leads := c.joinFlights(ctx, queries, load)
	for i, q := range queries {
		limit := patience
		if leads[i] { // its own loader cannot be waiting for it
			limit = nil
		}
		q.result = Bypass
		ended, err := c.wait(ctx, flights[i].Done, limit)
		if err != nil {
			q.answer, q.result = answer[T]{err: err}, Miss
		}
		if !ended || flights[i].Result.bypass {
			continue
		}
		out := flights[i].Result
		if out.settled {
			q.answer, q.result = c.deliver(q.key, out), Miss
			continue
		}
		// An answer stored while this caller waited is as good as its own load,
		// even if a short TTL has run out since.
		if out.entry.Supersedes(q.seen) {
			if got, ok := c.decode(q.key, out.entry); ok {
				q.answer, q.result = got, Miss
				continue
			}
		}
		q.seen, again = out.entry, append(again, q)
	}
	return again
}

// loadAlone loads without the backend. Callers that ask for the same keys share the load.
func (c *Cache[T]) loadAlone(ctx context.Context, queries []*query[T], load loader[T]) {
	items, loads := itemsOf(queries), c.private
	if loadOf(ctx).isInBatch() {
		loads = calls.NewSerial[[]outcome[T]]() // the load ahead could be waiting for this caller's
	}
	next := loads.Join(fmt.Sprintf("%q", idsOf(items)), func(finish func([]outcome[T])) {
		go func() { finish(c.load(ctx, items, load)) }()
	})
	_, err := c.wait(ctx, next.Done, nil)
	for i, q := range queries {
		if q.answer, q.result = (answer[T]{err: err}), Bypass; err == nil {
			q.answer = c.deliver(q.key, next.Result[i])
		}
	}
}

// beginWait refuses a wait for ids that no load would end. Otherwise done must follow the wait.
func (c *Cache[T]) beginWait(outer *loading, ids []string) (done func(), _ error) {
	switch {
	case c.closed():
		return nil, errClosed
	case outer.isRepeatedBy(ids):
		return nil, fmt.Errorf("dedupe: %w: a loader asked for its own keys", core.ErrDeadlock)
	case outer == nil, outer.isInBatch(): // which waits only for nestedWait
		return func() {}, nil
	}
	done, ok := waits.add(outer.ids[0], ids)
	if !ok {
		return nil, fmt.Errorf("dedupe: %w: a loader asked for a key whose loader waits for it", core.ErrDeadlock)
	}
	return done, nil
}

// wait reports whether done is closed before limit, which may be nil.
func (c *Cache[T]) wait(ctx context.Context, done, limit <-chan struct{}) (bool, error) {
	if background.IsClosed(done) {
		return true, nil
	}
	select {
	case <-done:
		return true, nil
	case <-limit:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	case <-c.locks.Done():
		return false, errClosed
	}
}

func (c *Cache[T]) closed() bool { return background.IsClosed(c.locks.Done()) }

func itemsOf[T any](queries []*query[T]) []item {
	return slicex.Map(queries, func(q *query[T]) item { return q.item })
}

func idsOf(items []item) []string {
	return slicex.Map(items, func(it item) string { return it.id })
}
