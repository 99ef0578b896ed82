package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/lookahead"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/session"
)

// Throttle waits for up to a second while a page of jobs at the front of a queue is being put back without
// deliveries. A middleware calls it before it returns a worker whose job was put back, and once a crash
// would no longer end that job for good. The worker would otherwise be given those same jobs, one by one.
func (p *Parker) Throttle(ctx context.Context, d jobdriver.Delivery) {
	// All the workers may be here, and a woken job must find one within its grace.
	p.scanner.Await(ctx, d.Queue, min(p.parker.Pacer(d.Workers).Stay(ctx), p.parker.Grace()/2))
}

// peekIn returns what reads the pages of a job system, which may be no [jobdriver.Backlog].
func (p *Parker) peekIn(waker jobdriver.Waker) lookahead.Peek {
	backlog, ok := waker.(jobdriver.Backlog[Option])
	if !ok {
		return nil
	}
	return func(ctx context.Context, queue string, n int) (_ lookahead.Page, err error) {
		defer recoverAs(&err)
		page, err := backlog.Peek(ctx, queue, n)
		if err != nil {
			return lookahead.Page{}, err
		}
		jobs, traces := make([]parking.Queued, len(page.Jobs)), make([]trace, len(page.Jobs))
		for i, job := range page.Jobs {
			jobs[i], traces[i] = p.resolveQueued(job)
		}
		putBack := func(ctx context.Context, backs []*PutBack) (done []bool, err error) {
			defer recoverAs(&err)
			done, err = page.PutBack(ctx, backs)
			for i, back := range backs {
				if err == nil && done[i] {
					traces[i].report(eventOfPutBack(back, &traces[i]))
				}
			}
			return done, err
		}
		return lookahead.Page{Jobs: jobs, More: page.More, PutBack: putBack}, nil
	}
}

// recoverAs turns a panic into an error, for a job system's code that runs on a goroutine of ours.
func recoverAs(err *error) {
	if value := recover(); value != nil {
		*err = fmt.Errorf("qlock: the backlog panicked: %v", value)
	}
}

func eventOfPutBack(back *PutBack, t *trace) Event {
	if back.Marker == jobdriver.OrderMarker {
		return Event{Kind: EventDeferred, Name: back.Lock}
	}
	e := Event{Kind: EventParked, Name: back.Lock, RequestID: back.Marker, Reason: t.reason(back.Lock, session.Delay{})}
	if full, ok := errors.AsType[*session.BusyError](back.Cause); ok {
		e.Kind, e.Err = EventGaveUp, newBusyError(back.Lock, full)
	}
	return e
}

// resolveQueued gives a job no waits if only its delivery can decide what becomes of it.
func (p *Parker) resolveQueued(job jobdriver.QueuedJob[Option]) (parking.Queued, trace) {
	queued := parking.Queued{Delivery: job.Delivery, Running: job.Running, Unsure: job.Unsure, Marker: job.Marker, Name: job.Name}
	var o options
	if job.Name == "" && len(job.Options) == 0 || p.prepare(&o, job.Name, &queued.Delivery, job.Options) != nil {
		return queued, trace{}
	}
	if job.Policy == PolicyOrdered {
		o.also, o.aliases, o.limit, o.weight = nil, nil, 1, 1 // it waits for its sequence first
	}
	k := p.client.newCall(context.Background(), &o, nil)
	k.trace.job = queued.Job
	locks, err := k.locks(mainNames(job.Name))
	if err != nil || !p.canPutBack(job, locks) {
		return queued, trace{}
	}
	for _, lock := range locks {
		queued.Waits = append(queued.Waits, k.wait(lock, time.Time{}))
	}
	return queued, k.trace
}

func (p *Parker) canPutBack(job jobdriver.QueuedJob[Option], locks []wanted) bool {
	switch job.Policy {
	case PolicyWait:
		// A random place is drawn at delivery.
		return !slices.ContainsFunc(locks, func(lock wanted) bool {
			return lock.options.random || lock.options.waitBounded && lock.options.wait == 0
		})
	case PolicyOrdered:
		waitsForLock := job.Marker != "" && job.Marker != jobdriver.OrderMarker
		return p.orderer != nil && !waitsForLock && cmp.Or(job.Sequence, job.Name) == job.Name
	default: // it may be skipped, or have others skipped
		return false
	}
}
