package dedupe

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

// item is one key that a call asks for.
type item struct {
	name string // as the caller gave it
	key  string // as stored
	// id is key, less a group's generation. It is known even without the backend.
	id   string
	seen entry.Entry
}

// query is an item on its way to an answer.
type query[T any] struct {
	item
	// first is the entry that it saw before it waited for any load.
	first   entry.Entry
	readErr error
	answer  answer[T]
	result  Result
}

// answer is what a Get returns.
type answer[T any] struct {
	value T
	err   error
}

// resolve answers a query for each of names. It fails only if ctx ends before it has read them.
func (c *Cache[T]) resolve(ctx context.Context, group string, names []string, load loader[T]) ([]*query[T], error) {
	var queries []*query[T]
	if group == "" {
		queries = newQueries[T](c.entryKey(""), "", names)
		c.lookUp(ctx, queries)
	} else {
		queries = c.lookUpInGroup(ctx, group, names)
	}

	var missing, ageing, unread []*query[T]
	now := time.Now()
	for _, q := range queries {
		switch {
		case q.readErr != nil && ctx.Err() != nil:
			return nil, ctx.Err()
		case q.readErr != nil:
			c.log.bypassed(q.key, q.readErr)
			unread = append(unread, q)
		case !c.serve(q, now):
			q.first, missing = q.seen, append(missing, q)
		case c.config.wantsRefresh(q.seen, now) && !c.closed():
			ageing = append(ageing, q)
		}
	}
	if len(ageing) > 0 {
		c.joinFlights(ctx, ageing, load)
	}
	if len(missing)+len(unread) > 0 {
		c.awaitLoads(ctx, missing, unread, load)
	}
	for _, q := range missing {
		c.serveOnError(q)
	}
	for _, q := range queries {
		c.config.observer.ObserveGet(ctx, c.name, q.result)
	}
	return queries, nil
}

// newQueries returns queries for names, whose keys start with prefix. Their ids start with
// idPrefix, or are their keys if that is empty.
func newQueries[T any](prefix, idPrefix string, names []string) []*query[T] {
	all, queries := make([]query[T], len(names)), make([]*query[T], len(names), len(names)+1)
	for i, name := range names {
		q := &all[i]
		q.name, q.key = name, prefix+name
		if q.id = q.key; idPrefix != "" {
			q.id = idPrefix + name
		}
		queries[i] = q
	}
	return queries
}

// lookUp reads the entries that the local tier does not have.
func (c *Cache[T]) lookUp(ctx context.Context, queries []*query[T]) {
	began := c.local.Begin()
	var keys []string
	for i, q := range queries {
		var isLocal bool
		if q.seen, isLocal = c.local.Get(q.key, began); isLocal {
			continue
		}
		if keys == nil {
			keys = make([]string, 0, len(queries)-i)
		}
		keys = append(keys, q.key)
	}
	if len(keys) == 0 {
		return
	}
	entries := c.backend.Read(ctx, keys...)
	for _, q := range queries {
		if !q.seen.Answers() {
			q.seen, q.readErr, entries = entries[0].Entry, entries[0].Err, entries[1:]
			c.local.Put(q.key, q.seen, began)
		}
	}
}

// serve answers q from the entry that it saw, and reports whether it could.
func (c *Cache[T]) serve(q *query[T], now time.Time) (ok bool) {
	if !q.seen.Usable(now, c.config.staleRefresh) {
		return false
	}
	if q.result = Stale; q.seen.Usable(now, 0) {
		q.result = Hit
	}
	q.answer, ok = c.decode(q.key, q.seen)
	return ok
}

// serveOnError answers q with an expired value, if its load has failed.
func (c *Cache[T]) serveOnError(q *query[T]) {
	if errors.Is(q.answer.err, ErrLoadFailed) && q.first.Usable(time.Now(), c.config.staleOnError) {
		if old, ok := c.decode(q.key, q.first); ok {
			q.answer, q.result = old, Stale
		}
	}
}

// deliver turns a settled outcome into one caller's answer.
func (c *Cache[T]) deliver(key string, out outcome[T]) answer[T] {
	if out.err == nil && out.entry.Answers() {
		if own, ok := c.decode(key, out.entry); ok {
			return own
		}
	}
	return out.answer
}

func (c *Cache[T]) decode(key string, e entry.Entry) (got answer[T], ok bool) {
	if e.Kind == entry.NotFound {
		return answer[T]{err: ErrNotFound}, true
	}
	value, err := c.codec.Decode(e.Body)
	if err != nil {
		c.log.undecodable(key, err)
	}
	return answer[T]{value: value}, err == nil
}
