package dispatch

import (
	"slices"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// batchBudget keeps one batch to a millisecond or two of the node's time, which is
	// how long it can hold up a release. An uncontended operation costs 1.
	batchBudget = 128
	// leastShare is the part of a batch that is kept for each class with calls waiting.
	leastShare = 16
	// maxQueued bounds the requests for locks that wait to be sent to one node.
	maxQueued = 1 << 17
)

// class says how soon a call is sent. Work that frees or keeps a lock goes before work
// that asks for one, so that a flood of requests cannot stop the locks from moving.
type class int

const (
	holding  class = iota // what a holder does, and what moves a parked job
	tidying               // withdrawals, waiters' renewals, checks of locks, and listings
	asking                // a request for a lock
	crowding              // one for a lock that others of this client wait for
	classes
)

// classify returns the class of op, and its share of a batch's budget.
func classify(op store.Op) (class, int) {
	switch op := op.(type) {
	case store.Acquire:
		if op.Contended {
			return crowding, 4
		}
		return asking, 1
	case store.Release:
		if op.Withdrawal {
			return tidying, 4
		}
		return holding, 1
	case store.RenewWaiters:
		return tidying, len(op.IDs)
	case store.Enroll:
		return asking, len(op.Jobs)
	case store.Check:
		return tidying, 4
	case store.Inspect, store.LookUp, store.ListSummaries:
		return tidying, 1
	default:
		return holding, 1
	}
}

// queue has the calls that wait for a batch, in order within each class.
type queue [classes][]*Call

func (q *queue) len() int {
	return len(q[holding]) + len(q[tidying]) + len(q[asking]) + len(q[crowding])
}

// push reports false if c is a request for a lock, and too many of its class wait.
func (q *queue) push(c *Call) bool {
	class, _ := classify(c.Op)
	if class >= asking && len(q[class]) >= maxQueued {
		return false
	}
	q[class] = append(q[class], c)
	return true
}

// take returns the next batch, which past most calls takes only one of each class. It also returns the calls
// that nobody waits for any more, which take no room in it, so that an outage leaves no backlog.
func (q *queue) take(most int) (batch, abandoned []*Call) {
	budget, size := batchBudget, 0
	for _, calls := range q {
		budget, size = budget-min(len(calls), leastShare), size+len(calls)
	}
	batch = make([]*Call, 0, min(size, batchBudget))
	for class, calls := range q {
		budget += min(len(calls), leastShare)
		n := 0
		for spent := 0; n < len(calls) && (budget > 0 && len(batch) < most || spent == 0); n++ {
			switch c := calls[n]; {
			case c.taken.Swap(true), c.ctx.Err() != nil:
				abandoned = append(abandoned, c)
			default:
				_, cost := classify(c.Op)
				batch, budget, spent = append(batch, c), budget-cost, spent+cost
			}
		}
		clear(calls[:n]) // lets go of the calls that were sent
		if q[class] = calls[n:]; n == len(calls) && cap(calls) <= batchBudget {
			q[class] = calls[:0]
		}
	}
	return batch, abandoned
}

func (q *queue) takeAll() []*Call {
	all := slices.Concat(q[:]...)
	*q = queue{}
	return all
}
