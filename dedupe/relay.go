package dedupe

import (
	"context"
	"sync"
)

// relay runs one call per key at a time. Unlike singleflight, it never gives a
// caller the result of a call that began before the caller came, for that could
// predate a Delete: those who come during a call share the next one.
type relay[V any] struct {
	mu sync.Mutex
	// next has a key while a call for it runs, and gives the call to follow, if any.
	next map[string]*call[V]
}

// call is work in progress whose result many can wait for.
type call[V any] struct {
	done   chan struct{}
	result V // set when done is closed
	start  starter[V]
}

func newCall[V any]() *call[V] { return &call[V]{done: make(chan struct{})} }

func (c *call[V]) finish(result V) {
	c.result = result
	close(c.done)
}

// await returns the result, or cancelled if ctx ends first.
func (c *call[V]) await(ctx context.Context, cancelled V) V {
	select {
	case <-c.done:
		return c.result
	case <-ctx.Done():
		return cancelled
	}
}

// starter begins some work without blocking. The work calls finish exactly once.
type starter[V any] func(finish func(V))

func newRelay[V any]() *relay[V] { return &relay[V]{next: make(map[string]*call[V])} }

// join returns key's next call, which runs the start of whoever asked first.
func (r *relay[V]) join(key string, start starter[V]) *call[V] {
	r.mu.Lock()
	c, running := r.next[key]
	if c == nil {
		c = newCall[V]()
		c.start = start
	}
	if running {
		r.next[key] = c
	} else {
		r.next[key] = nil
	}
	r.mu.Unlock()

	if !running {
		r.run(key, c)
	}
	return c
}

func (r *relay[V]) run(key string, c *call[V]) {
	c.start(func(result V) {
		r.mu.Lock()
		next := r.next[key]
		if next == nil {
			delete(r.next, key)
		} else {
			r.next[key] = nil
		}
		r.mu.Unlock()

		c.finish(result)
		if next != nil {
			r.run(key, next)
		}
	})
}
