package memstore

import (
	"cmp"
	"slices"

	"github.com/queuedlock/qlock/internal/store"
)

// index says when each lock with parked jobs is due to be checked.
type index map[string]store.Time

func (b *Backend) index(namespace string) index {
	if b.indexes[namespace] == nil {
		b.indexes[namespace] = index{}
	}
	return b.indexes[namespace]
}

func (ix index) enlist(op store.Enlist, now store.Time) {
	next := now.Add(op.Every)
	// A Delist that is under way names the old time, so moving the entry voids it.
	if due, ok := ix[op.Lock]; ok {
		next = min(next, due-1)
	}
	ix[op.Lock] = next
}

func (ix index) delist(op store.Delist) {
	switch {
	case ix[op.Lock] != op.Due:
	case op.Until == 0:
		delete(ix, op.Lock)
	default:
		ix[op.Lock] = op.Until
	}
}

func (ix index) takeDue(op store.TakeDue, now store.Time) (names []string) {
	for name, due := range ix {
		if due <= now {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(ix[a], ix[b]), cmp.Compare(a, b)) })
	names = names[:min(len(names), store.Batch)]
	for _, name := range names {
		ix[name] = now.Add(op.Every)
	}
	return names
}
