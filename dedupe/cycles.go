package dedupe

import (
	"slices"
	"sync"
)

// waits has what the loaders of this process wait for, across all caches.
var waits = waitGraph{byLoader: map[string][]*wait{}}

// waitGraph finds loaders that would wait for each other. Its nodes are the ids of keys.
type waitGraph struct {
	mu       sync.Mutex
	byLoader map[string][]*wait
}

// wait is one call in which a loader waits.
type wait struct{ wanted []string }

// add notes that the loader of id waits for wanted, until done is called. It fails if one of
// those, directly or not, waits for id.
func (g *waitGraph) add(id string, wanted []string) (done func(), ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	seen := map[string]bool{}
	for next := slices.Clone(wanted); len(next) > 0; next = next[1:] {
		other := next[0]
		if other == id {
			return nil, false
		}
		if !seen[other] {
			seen[other] = true
			for _, w := range g.byLoader[other] {
				next = append(next, w.wanted...)
			}
		}
	}
	own := &wait{wanted}
	g.byLoader[id] = append(g.byLoader[id], own)
	return func() { g.remove(id, own) }, true
}

func (g *waitGraph) remove(id string, own *wait) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.byLoader[id] = slices.DeleteFunc(g.byLoader[id], func(w *wait) bool { return w == own })
	if len(g.byLoader[id]) == 0 {
		delete(g.byLoader, id)
	}
}
