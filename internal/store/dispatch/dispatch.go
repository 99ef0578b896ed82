// Package dispatch takes operations to one node of a remote store. It batches
// them, fails those that get no answer, and keeps the node's circuit breaker. The
// store only has to apply a batch.
package dispatch

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/queuedlock/qlock/internal/store"
)

// connections is how many batches can be on their way to a node, renewals aside.
const connections = 2

// Node is the store's side of a [Dispatcher].
type Node interface {
	// Apply sends a batch, and ends every call in it with Finish or Fail. It may
	// block for as long as its driver does, and is called for several batches at once.
	Apply(batch []*Call)
	// Suspect says that the node has not answered, or that its breaker is open.
	// Another node may have taken over.
	Suspect()
}

// Config sets up a [Dispatcher].
type Config struct {
	// A call fails after Timeout without an answer. The breaker opens after
	// Failures such calls in a row, and lets one through after Cooldown.
	Timeout, Cooldown time.Duration
	Failures          int
	// Liveness is the client's liveness timeout, within which a renewal that is
	// stuck must be followed by another.
	Liveness time.Duration
	// Listener hears of the breaker's changes.
	Listener store.Listener
	// Done ends the idle goroutines.
	Done <-chan struct{}
}

// Dispatcher is the way to one node.
type Dispatcher struct {
	name    string
	node    Node
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	open    atomic.Bool // the breaker is not closed
	// answers says that the node has answered since it last failed a call.
	answers atomic.Bool
	// Renewals have a batcher of their own, so that stuck calls cannot cost a lease.
	calls, renewals *batcher
}

// New returns a dispatcher for node. The name is for people.
func New(name string, node Node, config Config) *Dispatcher {
	silence := fmt.Errorf("%w: no answer from %s in %v", store.ErrUnavailable, name, config.Timeout)
	d := &Dispatcher{name: name, node: node}
	d.calls = newBatcher(node, connections, config.Timeout, silence, config.Done)
	// A late renewal is still worth having, so none is failed. The timeout only
	// keeps the next one from waiting behind it.
	d.renewals = newBatcher(node, 1, max(config.Liveness/8, 50*time.Millisecond), nil, config.Done)
	d.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     config.Cooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int64(c.ConsecutiveFailures) >= int64(config.Failures) },
		IsExcluded:  func(err error) bool { return errors.Is(err, store.ErrNotSent) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			d.open.Store(to != gobreaker.StateClosed)
			config.Listener.Breaker(name, to.String())
		},
	})
	return d
}

// Submit is [store.Store.Submit] for this node. An open breaker stops only new
// requests, since the other operations keep or free what the client already has.
func (d *Dispatcher) Submit(c *Call) store.Pending {
	c.answers = &d.answers
	switch c.Op.(type) {
	case store.Renew, store.RenewWaiters:
		d.renewals.push(c)
	case store.Acquire:
		verdict, err := d.breaker.Allow()
		if err != nil {
			d.node.Suspect() // no traffic is left that would notice a failover
			c.reportUnsent(d.openError())
			return store.Sent{}
		}
		c.verdict = verdict
		d.calls.push(c)
	default:
		d.calls.push(c)
	}
	return c
}

// openError is for a request that the breaker stops. A node that answers again may be renewing
// leases, or be in quarantine. So that is no outage, in which callers may run without locks.
func (d *Dispatcher) openError() error {
	text := "the circuit breaker of " + d.name + " is open"
	if d.answers.Load() {
		return store.TransientError(text)
	}
	return fmt.Errorf("%w: %s", store.ErrUnavailable, text)
}

// NoteAnswer says that the node has answered a call that did not go through the dispatcher.
func (d *Dispatcher) NoteAnswer() { d.answers.Store(true) }

// IsIdle reports whether the node is quick, and calls come one at a time. A store may
// then apply one without the dispatcher, which would add nothing to it.
func (d *Dispatcher) IsIdle() bool { return d.calls.idle.Load() && !d.open.Load() }
