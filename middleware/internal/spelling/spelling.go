// Package spelling finds the other lock names that a key would give if the ids in it were
// spelt as usual: "account:7" for "account:007".
//
// A key is any function, so the only way to learn such a name is to call it again. The
// built-in keys pass each id through [Read], which on that call returns the other spelling.
package spelling

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// maxNames bounds the calls of one key, whose ids could otherwise be mixed in very many ways.
const maxNames = 16

// call is one call of a key.
type call struct {
	respelt map[string]string // what to give in place of an id

	mu   sync.Mutex // a key may read on several goroutines
	read []string
}

type callKey struct{}

// Read returns the text that a key must use for id.
func Read(ctx context.Context, id string) string {
	c, ok := ctx.Value(callKey{}).(*call)
	if !ok {
		return id
	}
	if other, found := c.respelt[id]; found {
		return other
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(c.read, id) {
		c.read = append(c.read, id)
	}
	return id
}

// Names returns the name that key gives, and its aliases: those that it gives when some of
// its ids are replaced by what usual returns for them. The last alias has all replaced.
//
// A key that refuses a spelling, or gives it no lock, has no alias for it.
func Names(
	ctx context.Context, usual func(id string) []string, key func(context.Context) (string, error),
) (name string, aliases []string, _ error) {
	first := &call{}
	name, err := key(context.WithValue(ctx, callKey{}, first))
	if err != nil || name == "" {
		return "", nil, err
	}
	for _, respelt := range mixtures(first.read, usual) {
		alias, err := key(context.WithValue(ctx, callKey{}, &call{respelt: respelt}))
		if err == nil && alias != "" && alias != name {
			aliases = append(aliases, alias)
		}
	}
	return name, aliases, nil
}

// mixtures returns the ways to respell one or more of ids. It takes every mixture, since the
// application may treat one id as a number and another as text. Where those are too many, it
// keeps the last ones, which end with the one that respells all.
func mixtures(ids []string, usual func(string) []string) (all []map[string]string) {
	for _, id := range ids {
		before := all
		for _, other := range usual(id) {
			all = append(all, map[string]string{id: other})
			for _, respelt := range before {
				respelt = maps.Clone(respelt)
				respelt[id] = other
				all = append(all, respelt)
			}
		}
		all = all[max(len(all)-(maxNames-1), 0):]
	}
	return all
}
