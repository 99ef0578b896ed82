package dedupe

import (
	"context"
	"sync"

	"github.com/queuedlock/qlock/dedupe/internal/backend"
	"github.com/queuedlock/qlock/dedupe/internal/calls"
	"github.com/queuedlock/qlock/dedupe/internal/entry"
	"github.com/queuedlock/qlock/internal/slicex"
)

// A flight acts for all the callers in this process that saw one key in one
// state. If that state had a claim it follows the claim's load; if not, it
// claims the key and leads one. The flights that one call starts go together, so
// that they share round trips and a load.
//
// One rule keeps a value from outliving a Delete: a flight closes to newcomers
// before it does what its outcome rests on, be that a read or a load. After
// that, only those who find its own nonce in the entry can join, and they have seen
// for themselves that nothing voided it.
type flight[T any] struct {
	*calls.Call[outcome[T]]
	item
	open state // under which it is, or last was, open to newcomers
}

// state is a key and the header it was seen with.
type state struct{ key, header string }

// outcome is what came of a flight or a load. Unless it is settled or says to
// bypass, its callers go on from entry.
type outcome[T any] struct {
	settled   bool
	answer[T]             // if settled
	entry     entry.Entry // if settled, the answer as it would be stored, if it encodes
	bypass    bool        // other processes cannot help, so load without them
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

// join returns the flight of each item, and whether it is new. It takes them all in one
// step, so that two calls for the same keys do not split them.
func (fs *flights[T]) join(items []item) (all []*flight[T], isNew []bool) {
	all, isNew = make([]*flight[T], len(items)), make([]bool, len(items))
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for i, it := range items {
		s := state{it.key, it.seen.Stored}
		if isNew[i] = fs.open[s] == nil; isNew[i] {
			fs.open[s] = &flight[T]{Call: calls.New[outcome[T]](), item: it, open: s}
		}
		all[i] = fs.open[s]
	}
	return all, isNew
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

// joinFlights returns the flight of each query, and whether this call started it as a leader.
func (c *Cache[T]) joinFlights(ctx context.Context, queries []*query[T], load loader[T]) (all []*flight[T], leads []bool) {
	all, leads = c.flights.join(itemsOf(queries))
	byClaim := map[entry.Nonce][]*flight[T]{}
	for i, q := range queries {
		c.local.Forget(q.key) // or the next caller would go by the same header
		if leads[i] {
			byClaim[q.seen.Nonce] = append(byClaim[q.seen.Nonce], all[i])
		}
		leads[i] = leads[i] && !q.seen.Claimed()
	}
	ctx = context.WithoutCancel(ctx)
	for claim, started := range byClaim {
		if claim == (entry.Nonce{}) {
			go c.lead(ctx, started, load)
		} else {
			go c.follow(ctx, started, load)
		}
	}
	return all, leads
}

// end gives a flight its outcome.
func (c *Cache[T]) end(f *flight[T], out outcome[T]) {
	c.flights.close(f)
	f.Finish(out)
}

// giveUp ends flights that cannot work with other processes.
func (c *Cache[T]) giveUp(cause error, flights ...*flight[T]) {
	for _, f := range flights {
		if c.closed() {
			c.end(f, failure[T](errClosed))
			continue
		}
		c.log.bypassed(f.key, cause)
		c.end(f, outcome[T]{bypass: true})
	}
}

// reread closes flights to newcomers, and then reads their keys.
func (c *Cache[T]) reread(ctx context.Context, flights []*flight[T]) []backend.Found {
	for _, f := range flights {
		c.flights.close(f)
	}
	return c.backend.Read(ctx, keysOf(flights)...)
}

func keysOf[T any](flights []*flight[T]) []string {
	return slicex.Map(flights, func(f *flight[T]) string { return f.key })
}
