package core

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/jobs/parking"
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
		k.trace.job = job.Job()
	}
	return k
}

// leaseForDo returns a lease on names whose work ends with the caller's context. It
// returns neither a lease nor an error if the work should run unlocked.
func (k *call) leaseForDo(names []string) (*Lease, error) {
	ctx := k.trace.ctx
	lease := newLease(ctx, true)
	err := k.take(lease, names)
	switch {
	case err == nil:
		return lease, nil
	case k.options.failsOpen(names) && isOutage(err) && ctx.Err() == nil:
		k.trace.report(Event{Kind: EventUnlocked, Name: lease.main, RequestID: k.lastRequest, Err: err})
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
	// A job that is parked has a place to come back to, whatever became of its other locks.
	if _, parked := errors.AsType[*PutBack](err); !parked && l.ctx.Err() != nil {
		err = context.Cause(l.ctx) // an earlier lock was lost during the wait for a later one
	}
	l.unused = true
	_, _ = l.release(k.trace.ctx)
	return err
}

// locks returns those of the call, in the order in which to take them.
func (k *call) locks(names []string) ([]wanted, error) {
	if len(k.options.also) > 0 {
		k.trace.main, _ = k.options.naming(names)
	}
	return k.options.locks(make([]wanted, 0, 1), names)
}

func (k *call) takeEach(l *Lease, names []string) error {
	locks, err := k.locks(names)
	if err != nil {
		return err
	}
	l.main, l.tokenLock = k.options.naming(names)
	ctx := k.trace.ctx
	if len(locks) > 1 {
		ctx = l.work // losing one lock ends the wait for the next
	}
	waits, start := make([]session.Wait, 0, 1), time.Now()
	for _, lock := range locks {
		if lock.alias {
			l.aliases = append(l.aliases, lock.name)
		}
		if reentered, err := l.reenter(ctx, &k.trace, lock); err != nil {
			return err
		} else if !reentered {
			waits = append(waits, k.wait(lock, start))
		}
	}
	if k.job != nil {
		k.job.Begin(waits)
	}
	return k.obtainAll(ctx, l, waits)
}

// obtainAll takes the locks in turn. The work starts only after the last, so the times
// under rates and the TTLs of the others must count from then.
func (k *call) obtainAll(ctx context.Context, l *Lease, waits []session.Wait) error {
	requests, stale := make([]*session.Request, 0, 1), 0
	for i, wait := range waits {
		if len(waits) > 1 {
			wait.Terms.TTL = 0
		}
		asked := time.Now()
		request, waited, err := k.obtain(ctx, wait)
		if err != nil {
			return err
		}
		if err := l.add(hold{request: request, trace: &k.trace, own: true}); err != nil {
			return err
		}
		if requests = append(requests, request); waited || len(waits) > 1 && time.Since(asked) > store.Jitter/2 {
			stale = i
		}
	}
	if err := awaitNewTimes(ctx, requests, waits, stale); err != nil {
		return err
	}
	for i, request := range requests {
		if ttl := waits[i].Terms.TTL; ttl != 0 && len(waits) > 1 {
			if err := request.StartTTL(ctx, ttl); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitNewTimes takes new times under the rates of the first stale holders, and waits for
// them. If that takes any time, the times of all the holders have to move there.
func awaitNewTimes(ctx context.Context, holders []*session.Request, waits []session.Wait, stale int) error {
	if stale == 0 {
		return nil
	}
	var start time.Time
	for _, n := range []int{stale, len(holders)} {
		for i, holder := range holders[:n] {
			if waits[i].Terms.Rate.Interval == 0 {
				continue
			}
			in, err := holder.Reschedule(ctx, max(time.Until(start), 0))
			if err != nil {
				return err
			}
			if in > 0 {
				start = time.Now().Add(in)
			}
		}
		if start.IsZero() {
			return nil
		}
	}
	if !background.Sleep(ctx, time.Until(start)) {
		return session.ContextError(ctx)
	}
	return nil
}

// wait returns the wait that a lock's options describe.
func (k *call) wait(lock wanted, start time.Time) session.Wait {
	o := lock.options
	wait := session.Wait{Lock: lock.name, Start: start, Limit: session.Forever, Observer: &k.trace, Mode: k.options.mode}
	wait.Terms = store.Terms{
		About: k.trace.client.encodeAbout(o.metadata), Weight: o.weight, Limit: o.limit, Priority: o.priority,
		TTL: o.ttl, Rate: o.rate.terms(),
	}
	if o.waitBounded {
		wait.Limit = o.wait
	}
	if o.queueBounded {
		wait.Terms.Room = min(o.maxQueue, maxLimit) + 1
	}
	if o.random {
		wait.Terms.Shuffle = 1 + rand.Uint32N(math.MaxInt32)
	} else if group := k.options.group; group != "" && group != lock.name && !slices.Contains(k.options.aliases, lock.name) {
		wait.Terms.About = store.WithGroup(wait.Terms.About, group)
	}
	return wait
}

// obtain waits for one lock, and raises the event that ends the wait. It reports
// whether the lock was not granted at once.
func (k *call) obtain(ctx context.Context, wait session.Wait) (request *session.Request, waited bool, err error) {
	var p session.Progress
	if k.job != nil {
		request, p, err = k.job.Obtain(ctx, wait)
	} else {
		request, p, err = k.trace.client.session.Obtain(ctx, wait)
	}
	k.lastRequest = p.RequestID
	var reason WaitReason
	if p.InLine {
		reason = k.trace.reason(wait.Lock, session.DelayOf(p.Joined))
	}
	if busy, ok := errors.AsType[*session.BusyError](err); ok {
		reason, err = k.trace.reason(wait.Lock, busy.Delay), newBusyError(wait.Lock, busy)
	}

	e := Event{Kind: EventGaveUp, Name: wait.Lock, RequestID: p.RequestID, Waited: p.Waited, Queued: p.Queued, Reason: reason, Err: err}
	switch back, putBack := errors.AsType[*PutBack](err); {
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
	return request, p.InLine, err
}
