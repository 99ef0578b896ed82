// Package ordering runs the jobs of one lock name in the order in which they were
// enqueued. Those that are not finished for good are the name's sequence, which the
// job system keeps beside the jobs, behind a [jobdriver.Sequencer].
//
// Safety rests on two rules. A job starts only if, while it holds its lock, it is the first of
// its sequence (turn.go); any other job is deferred, and sleeps in its job system. And a job
// leaves its sequence only when the job system can no longer retry it (outcome.go).
//
// Progress rests on [Orderer.advance], which passes the jobs that are over and wakes the new
// first one. It runs after each delivery (advance.go). What a crash leaves is found within
// seconds (recovery.go, rescue.go), and what an operator leaves by a walk over all names (check.go).
package ordering

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/jobs/pacing"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/session"
)

const (
	// frontSize is how many jobs at the front of a sequence are read at a time. It
	// bounds how many are woken ahead.
	frontSize = 8
	// batchSize is the same for a walk along a whole sequence.
	batchSize = 256
	// callTimeout bounds the calls to the job system for one step.
	callTimeout = 10 * time.Second
	// storeTimeout bounds a call to the locks' store. The order does not depend on those.
	storeTimeout = 2 * time.Second
	// closeTimeout is how long Close waits for the last looks at the jobs' outcomes.
	closeTimeout = time.Second
)

// Job is a job in a sequence.
type Job = jobdriver.OrderedJob

// isOver reports whether the job holds nobody up.
func isOver(j Job) bool {
	return j.State == jobdriver.Gone || j.State == jobdriver.Failed && !j.HaltOnFailure
}

// beginsHalt reports whether the job, if it is first, has yet to be marked as halted.
func beginsHalt(j Job) bool { return j.State == jobdriver.Failed && j.HaltOnFailure && !j.Halted }

// hasStalled reports whether a sequence with this first job stands still until it is advanced.
func hasStalled(first Job) bool {
	return isOver(first) || beginsHalt(first) || first.State == jobdriver.Deferred
}

// isDelivered reports whether a listed job is the one that is delivered, and not an earlier one
// whose id that has taken over.
func isDelivered(delivered Job) func(listed Job) bool {
	return func(listed Job) bool {
		return listed.ID == delivered.ID && listed.Queue == delivered.Queue && listed.State != jobdriver.Gone
	}
}

// Orderer keeps the order of one namespace's jobs in one process.
type Orderer struct {
	all       *Orderers
	session   *session.Session
	parker    *parking.Parker
	sequencer jobdriver.Sequencer

	paces   pacing.Paces
	watches watches
	renames renames
	sweeps  background.Gates
	latest  sync.Map // the maximum delay of each type whose policy supersedes jobs
	// replaceable are the jobs that are at work under PolicyReplace.
	replaceable replaceables
	// outcomes are the deliveries that still hold their locks, until the job system has spoken.
	outcomes background.Group
	// checking is held for a page, whose summaries would otherwise outlast a Release.
	checking sync.Mutex
	// failingSince is when the job system first failed in the last minute, in Unix nanoseconds.
	failingSince atomic.Int64
}

// Close stops the background work. It waits until the jobs that have just ended have freed their
// locks and woken the next ones.
func (o *Orderer) Close() {
	o.parker.Stop()
	o.outcomes.Wait(closeTimeout)
	o.all.remove(o)
}

// life returns a context that ends when the parker is closed.
func (o *Orderer) life() context.Context { return o.parker.Context() }

func (o *Orderer) namespace() string { return o.parker.Namespace() }

func (o *Orderer) identify(job Job) jobdriver.Job {
	return jobdriver.Job{Namespace: o.namespace(), Queue: job.Queue, ID: job.ID}
}

func (o *Orderer) place(job Job) jobdriver.ParkedJob {
	return jobdriver.ParkedJob{Job: o.identify(job), Marker: jobdriver.OrderMarker, Lock: job.Lock, Since: time.Now()}
}

// step runs f, which calls the job system, for a bounded time. A panic becomes an error, since
// the sequencer and the key function are the user's code, and the goroutine may be ours.
func (o *Orderer) step(ctx context.Context, f func(context.Context) error) (err error) {
	limit := callTimeout
	if deadline, ok := ctx.Deadline(); ok { // a job that times out spends an attempt, and one that is put back does not
		limit = min(limit, time.Until(deadline)/2)
	}
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("qlock: the sequencer panicked: %v", value)
		}
		if err != nil && ctx.Err() == nil {
			o.noteFailure(err)
		}
	}()
	return f(bounded)
}

// noteFailure logs a job system that has failed for a second, and not one that failed once, as it may
// while a process starts or stops. A success in between proves nothing, since only one kind of call
// may be failing.
func (o *Orderer) noteFailure(err error) {
	switch age := time.Since(time.Unix(0, o.failingSince.Load())); {
	case age > time.Minute:
		o.failingSince.Store(time.Now().UnixNano())
	case age >= time.Second:
		o.all.reporter.Misconfigured("cannot read or write the order of jobs, which wait until that works",
			zap.String("namespace", o.namespace()), zap.Error(err))
	}
}

// list is [jobdriver.Sequencer.List] as a step of its own.
func (o *Orderer) list(ctx context.Context, name string, after *Job, n int) (jobs []Job, _ error) {
	err := o.step(ctx, func(ctx context.Context) (err error) {
		jobs, err = o.sequencer.List(ctx, name, after, n)
		return err
	})
	return jobs, err
}
