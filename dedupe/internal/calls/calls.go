// Package calls lets callers share work that is under way.
package calls

import (
	"context"
	"sync"
)

// Serial runs one call per key at a time. Unlike singleflight, it never gives a
// caller the result of a call that began before the caller came, for that could
// predate a Delete: those who come during a call share the next one.
type Serial[V any] struct {
	mu sync.Mutex
	// next has a key while a call for it runs, and gives the call to follow, if any.
	next map[string]*Call[V]
}

// Call is work in progress whose result many can wait for.
type Call[V any] struct {
	Done   chan struct{}
	Result V // set when Done is closed
	start  starter[V]
}

// New returns a call that its maker will finish.
func New[V any]() *Call[V] { return &Call[V]{Done: make(chan struct{})} }

// Finish gives the call its result.
func (c *Call[V]) Finish(result V) {
	c.Result = result
	close(c.Done)
}

// Await returns the result, or cancelled if ctx ends first.
func (c *Call[V]) Await(ctx context.Context, cancelled V) V {
	select {
	case <-c.Done:
		return c.Result
	case <-ctx.Done():
		return cancelled
	}
}

// starter begins some work without blocking. The work calls finish exactly once.
type starter[V any] func(finish func(V))

// NewSerial returns one with no calls.
func NewSerial[V any]() *Serial[V] { return &Serial[V]{next: make(map[string]*Call[V])} }

// Join returns key's next call, which runs the start of whoever asked first.
func (r *Serial[V]) Join(key string, start starter[V]) *Call[V] {
	r.mu.Lock()
	c, running := r.next[key]
	if c == nil {
		c = New[V]()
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

func (r *Serial[V]) run(key string, c *Call[V]) {
	c.start(func(result V) {
		r.mu.Lock()
		next := r.next[key]
		if next == nil {
			delete(r.next, key)
		} else {
			r.next[key] = nil
		}
		r.mu.Unlock()

		c.Finish(result)
		if next != nil {
			r.run(key, next)
		}
	})
}
