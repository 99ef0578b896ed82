package core

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// call is one public call on its way to a lease. It turns options into a
// [session.Wait], and the outcome into events and public errors.
type call struct {
	trace   trace
	options *options
	job     *parking.JobWait // nil unless a job makes the call
	// lastRequest is the id of its latest request.
	lastRequest string
}

func (c *Client) newCall(ctx context.Context, o *options, job *parking.JobWait) *call {
	k := &call{trace: c.newTrace(ctx, o), options: o, job: job}
	if job != nil {
		k.trace.job = Job(job.Job())
	}
	return k
}

// leaseForDo returns a lease on name whose work ends with the caller's context. It
// returns neither a lease nor an error if the work should run unlocked.
func (k *call) leaseForDo(name string) (*Lease, error) {
	ctx := k.trace.ctx
	lease := newLease(ctx, true)
	err := k.take(lease, []string{name})
	switch {
	case err == nil:
		return lease, nil
	case k.options.failOpen && isOutage(err) && ctx.Err() == nil:
		k.trace.report(Event{Kind: EventUnlocked, Name: name, RequestID: k.lastRequest, Err: err})
		return nil, nil
	default:
		return nil, err
	}
}

// take obtains the named locks for l, or releases them all.
func (k *call) take(l *Lease, names []string) error {
	err := k.takeEach(l, names)
	if err == nil {
		return nil
	}
	if cause := context.Cause(l.ctx); cause != nil {
		err = cause // an earlier lock was lost during the wait for a later one
	}
	_, _ = l.release(k.trace.ctx)
	return err
}

func (k *call) takeEach(l *Lease, names []string) error {
	for _, name := range names {
		if err := checkName(name); err != nil {
			return err
		}
	}
	ctx, o, start := k.trace.ctx, k.options, time.Now()
	if len(names) > 1 {
		ctx = l.work // losing one lock ends the wait for the next
	}
	for i, name := range names {
		reentered, err := l.reenter(ctx, &k.trace, name, o)
		if err != nil {
			return err
		}
		if reentered {
			continue
		}
		wait := k.wait(name, start)
		if i == len(names)-1 {
			wait.Terms.TTL = o.ttl // the others must not run out during this wait
		}
		request, err := k.obtain(ctx, wait)
		if err != nil {
			return err
		}
		if err := l.add(hold{request: request, trace: &k.trace, own: true}); err != nil {
			return err
		}
	}
	for _, h := range l.holds() {
		if o.timed && h.own && len(names) > 1 {
			if err := h.request.StartTTL(ctx, o.ttl); err != nil {
				return err
			}
		}
	}
	return nil
}

// wait returns the untimed wait for name that the options describe.
func (k *call) wait(name string, start time.Time) session.Wait {
	o := k.options
	wait := session.Wait{Lock: name, Start: start, Limit: session.Forever, Observer: &k.trace, Terms: store.Terms{
		About: k.trace.client.encodeAbout(o.metadata), Weight: o.weight, Limit: o.limit, Priority: o.priority,
	}}
	if o.waitBounded {
		wait.Limit = o.wait
	}
	if o.queueBounded {
		wait.Terms.Room = min(o.maxQueue, maxLimit) + 1
	}
	if o.random {
		wait.Terms.Shuffle = 1 + rand.Uint32N(math.MaxInt32)
	}
	return wait
}

// obtain waits for one lock, and raises the event that ends the wait.
func (k *call) obtain(ctx context.Context, wait session.Wait) (request *session.Request, err error) {
	var p session.Progress
	if k.job != nil {
		request, p, err = k.job.Obtain(ctx, wait)
	} else {
		request, p, err = k.trace.client.session.Obtain(ctx, wait)
	}
	k.lastRequest = p.RequestID
	if busy, ok := errors.AsType[*session.BusyError](err); ok {
		err = newBusyError(wait.Lock, busy)
	}

	e := Event{Kind: EventGaveUp, Name: wait.Lock, RequestID: p.RequestID, Waited: p.Waited, Queued: p.Queued, Err: err}
	switch back, putBack := errors.AsType[*parking.PutBackError](err); {
	case request != nil:
		e.Kind, e.Token = EventAcquired, p.Status.Token
	case putBack && back.Cause == nil:
		e.Kind, e.Err = EventParked, nil
	case putBack:
		e.Err = back.Cause
	case k.job != nil && k.job.Skipped():
		e.Kind = EventSkipped
	}
	k.trace.report(e)
	return request, err
}
