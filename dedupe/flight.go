package dedupe

import (
	"context"
	"sync"
)

// A flight acts for all the callers in this process that saw one key in one
// state. If that state had a claim it follows the claim's load; if not, it
// claims the key and leads one.
//
// One rule keeps a value from outliving a Delete: a flight closes to newcomers
// before it does what its outcome rests on, be that a read or a load. After
// that, only those who find its own nonce in Redis can join, and they have seen
// for themselves that nothing voided it.
type flight[T any] struct {
	call[outcome[T]]
	request[T]
	open state // under which it is, or last was, open to newcomers
}

// state is a key and the header it was seen with.
type state struct{ key, header string }

// outcome is what came of a flight or a load. Unless it is settled or says to
// bypass, its callers go on from entry.
type outcome[T any] struct {
	settled   bool
	answer[T]       // if settled
	entry     entry // if settled, the answer as Redis would hold it, if it encodes
	bypass    bool  // other processes cannot help, so load without them
}

func failure[T any](err error) outcome[T] {
	return outcome[T]{settled: true, answer: answer[T]{err: err}}
}

// flights are those that are open to newcomers.
type flights[T any] struct {
	mu   sync.Mutex
	open map[state]*flight[T]
}

func newFlights[T any]() *flights[T] { return &flights[T]{open: make(map[state]*flight[T])} }

func (fs *flights[T]) join(req request[T], header string) (f *flight[T], isNew bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	s := state{req.key, header}
	if f := fs.open[s]; f != nil {
		return f, false
	}
	f = &flight[T]{request: req, open: s}
	f.done = make(chan struct{})
	fs.open[s] = f
	return f, true
}

// close admits no more callers to f. It is safe to repeat.
func (fs *flights[T]) close(f *flight[T]) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.open[f.open] == f {
		delete(fs.open, f.open)
	}
}

// reopen admits to f only the callers that see its claim.
func (fs *flights[T]) reopen(f *flight[T], claim string) {
	fs.close(f)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.open.header = claim
	fs.open[f.open] = f
}

func (c *Cache[T]) joinFlight(ctx context.Context, req request[T], seen entry) *flight[T] {
	f, isNew := c.flights.join(req, seen.stored)
	if isNew {
		go c.fly(context.WithoutCancel(ctx), f, seen)
	}
	return f
}

func (c *Cache[T]) fly(ctx context.Context, f *flight[T], seen entry) {
	if seen.claimed() {
		f.result = c.follow(ctx, f, seen)
	} else {
		f.result = c.lead(ctx, f, seen)
	}
	c.flights.close(f)
	close(f.done)
}

// giveUp ends a flight that cannot work with other processes.
func (c *Cache[T]) giveUp(f *flight[T], cause error) outcome[T] {
	if c.closed() {
		return failure[T](errClosed)
	}
	c.log.bypassed.warn(f.key, cause)
	return outcome[T]{bypass: true}
}
