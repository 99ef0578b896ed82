package dedupe

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe/internal/backend"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

// A group has a random generation, which is part of its entries' keys. Deleting the
// generation puts them all out of reach, with any load that is under way for one.

// Group is a set of a cache's entries that can be deleted at once, such as one tenant's.
// Its keys are apart from the cache's own, and from those of other groups.
type Group[T any] struct {
	cache *Cache[T]
	name  string
}

// Group returns the group called name, which must not be empty. It costs nothing, so
// there is no need to keep it.
func (c *Cache[T]) Group(name string) Group[T] { return Group[T]{c, name} }

var errNoGroup = fmt.Errorf("dedupe: %w: the group's name is empty", core.ErrInvalid)

// Get is [Cache.Get] in the group.
func (g Group[T]) Get(ctx context.Context, key string, load func(context.Context) (T, error)) (none T, _ error) {
	if g.name == "" {
		return none, errNoGroup
	}
	return g.cache.get(ctx, g.name, key, load)
}

// GetMany is [Cache.GetMany] in the group.
func (g Group[T]) GetMany(ctx context.Context, keys []string, load func(ctx context.Context, missing []string) (map[string]T, error)) (map[string]T, error) {
	if g.name == "" {
		return nil, errNoGroup
	}
	return g.cache.getMany(ctx, g.name, keys, load)
}

// Set is [Cache.Set] in the group.
func (g Group[T]) Set(ctx context.Context, key string, value T) error {
	if err := g.checkCall(ctx, key); err != nil {
		return err
	}
	return g.cache.set(ctx, g.locate(key), value)
}

// Delete is [Cache.Delete] in the group.
func (g Group[T]) Delete(ctx context.Context, key string) error {
	if err := g.checkCall(ctx, key); err != nil {
		return err
	}
	return g.cache.change(ctx, g.locate(key), entry.Entry{})
}

// DeleteAll is [Cache.Delete] for every key of the group, in one write however many
// there are. The entries take up room until they expire.
func (g Group[T]) DeleteAll(ctx context.Context) error {
	if err := g.checkCall(ctx, g.name); err != nil {
		return err
	}
	return g.cache.change(ctx, fixed(g.cache.groupKey(g.name)), entry.Entry{})
}

func (g Group[T]) checkCall(ctx context.Context, key string) error {
	if g.name == "" {
		return errNoGroup
	}
	return checkCall(ctx, key)
}

func (g Group[T]) locate(key string) locator {
	return func(ctx context.Context) (string, error) {
		groupKey := g.cache.groupKey(g.name)
		generation, err := g.cache.generation(ctx, groupKey, entry.Entry{})
		if err != nil { // the entry's key is not known, so the whole group has to go
			g.cache.backend.Owe(groupKey)
			g.cache.local.Invalidate(groupKey)
		}
		return generationPrefix(groupKey, generation) + key, err
	}
}

func (c *Cache[T]) groupKey(group string) string { return c.prefix + "/" + url.QueryEscape(group) }

func generationPrefix(groupKey string, generation entry.Nonce) string {
	return fmt.Sprintf("%s/%x:", groupKey, generation)
}

// generations has the one last seen of each group that is in use.
type generations = otter.Cache[string, entry.Nonce]

func newGenerations() *generations {
	return otter.Must(&otter.Options[string, entry.Nonce]{MaximumSize: 10_000})
}

// lookUpInGroup reads the entries of the generation last seen together with the group's
// key. So it takes a second round trip only if that has changed.
func (c *Cache[T]) lookUpInGroup(ctx context.Context, group string, names []string) (queries []*query[T]) {
	head := &query[T]{item: item{key: c.groupKey(group)}}
	under := func(generation entry.Nonce) []*query[T] {
		return newQueries[T](generationPrefix(head.key, generation), head.key+":", names)
	}
	last, known := c.generations().GetIfPresent(group)
	if known {
		queries = under(last)
	}
	c.lookUp(ctx, append(queries, head))
	current, err := head.seen.Nonce, head.readErr
	if err == nil && !head.seen.Claimed() {
		current, err = c.generation(ctx, head.key, head.seen)
	}
	switch {
	case err != nil:
		queries = under(entry.Nonce{})
		for _, q := range queries {
			q.readErr = err
		}
	case current != last:
		c.generations().Set(group, current)
		queries = under(current)
		c.lookUp(ctx, queries)
	}
	return queries
}

// generation returns a group's, and starts one if its key has none. seen is a guess at
// what that key holds.
func (c *Cache[T]) generation(ctx context.Context, groupKey string, seen entry.Entry) (entry.Nonce, error) {
	const tries = 3
	life := c.config.groupLife()
	for range tries {
		// Sent twice, this could bring back a generation that was deleted in between.
		fresh := entry.Entry{Kind: entry.Value, Nonce: entry.NewNonce(), FreshUntil: time.Now().Add(life)}
		current := c.backend.Swap(ctx, true, backend.Change{Key: groupKey, From: seen.Stored, To: fresh, TTL: life})[0]
		if current.Entry.Claimed() || current.Err != nil && !errors.Is(current.Err, backend.ErrUnsure) {
			return current.Entry.Nonce, current.Err
		}
		seen = current.Entry
	}
	return entry.Nonce{}, backend.ErrUnsure
}
