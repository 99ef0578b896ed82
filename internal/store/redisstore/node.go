package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sony/gobreaker/v2"

	"github.com/queuedlock/qlock/internal/store"
)

// node is the way to one primary.
type node struct {
	*Store
	name string
	// primary is the node's own client in a cluster, and otherwise nil.
	primary atomic.Pointer[redis.Client]
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	// Renewals have a lane of their own, so that stuck calls cannot cost a lease.
	calls, renewals *lane
	ear             *ear
	spare           spare
	// answered is set by each reply, and cleared by a subscription that failed.
	answered atomic.Bool
	epoch    atomic.Pointer[epoch]
}

func newNode(s *Store, name string, primary *redis.Client) *node {
	n := &node{Store: s, name: name}
	n.primary.Store(primary)
	n.ear = &ear{node: n}
	n.calls = &lane{node: n, width: 2, patience: s.Timeout, failStalled: true}
	// A late renewal is still worth having, but its retry must not wait for it.
	n.renewals = &lane{node: n, width: 1, patience: max(s.Liveness/8, 50*time.Millisecond)}
	n.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     s.Cooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int64(c.ConsecutiveFailures) >= int64(s.Failures) },
		IsExcluded:  func(err error) bool { return errors.Is(err, store.ErrNotSent) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			s.Listener.Breaker(name, to.String())
		},
	})
	return n
}

// call is one operation on its way.
type call struct {
	ctx context.Context // the call outlives Submit
	op  *store.Op
	key string

	done    func(store.Result, error)
	verdict func(error) // the breaker's, if it let the call through
	over    atomic.Bool
}

// finish reports the first outcome of c. The breaker hears of health, the
// error that kept Redis from answering, whether or not the caller still waits.
func (c *call) finish(result store.Result, err, health error) {
	if c.over.Swap(true) {
		return
	}
	if c.verdict != nil {
		c.verdict(health)
	}
	c.done(result, err)
}

func (c *call) fail(err error) { c.finish(store.Result{}, err, outage(err)) }

func (n *node) submit(c *call) {
	switch c.op.Kind {
	case store.Renew:
		n.renewals.push(c)
		return
	case store.Acquire:
		verdict, err := n.breaker.Allow()
		if err != nil {
			n.reroute() // no traffic is left to notice that a replica took over
			c.fail(fmt.Errorf("%w: the circuit breaker of %s is open (%w)", store.ErrUnavailable, n.name, store.ErrNotSent))
			return
		}
		c.verdict = verdict
	default:
	}
	n.calls.push(c)
}

// tagOf returns a hash tag that belongs to a primary, so that its shard channels
// live there, or "" if it serves no slot. Every client finds the same one: the
// lowest number.
func (s *Store) tagOf(primary *redis.Client) string {
	const attempts = 1 << 18 // enough to hit any one of the 16,384 slots
	for i := range attempts {
		owner, err := s.cluster.MasterForKey(context.Background(), strconv.Itoa(i))
		if err != nil {
			break
		}
		if owner == primary {
			return "{" + strconv.Itoa(i) + "}"
		}
	}
	return ""
}

// retire forgets a cluster node that serves no slot any more.
func (n *node) retire() {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.nodes, n.name)
}
