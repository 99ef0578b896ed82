package memstore

import (
	"cmp"
	"slices"

	"github.com/queuedlock/qlock/internal/store"
)

// index says when each lock with parked jobs is due to be tended.
type index map[string]store.Time

func (b *Backend) applyIndex(op *store.Op, now store.Time) []string {
	ix := b.indexes[op.Name]
	if ix == nil {
		ix = index{}
		b.indexes[op.Name] = ix
	}
	next := now.Add(op.Every)
	switch op.Kind {
	case store.Enlist:
		// Always moving the entry voids a Delist that is under way.
		if due, ok := ix[op.Lock]; ok {
			next = min(next, due-1)
		}
		ix[op.Lock] = next
	case store.Delist:
		if ix[op.Lock] == op.Due {
			delete(ix, op.Lock)
		}
	default:
		return ix.claim(now, next)
	}
	return nil
}

func (ix index) claim(now, next store.Time) (names []string) {
	for name, due := range ix {
		if due <= now {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(ix[a], ix[b]), cmp.Compare(a, b)) })
	names = names[:min(len(names), store.Batch)]
	for _, name := range names {
		ix[name] = next
	}
	return names
}
