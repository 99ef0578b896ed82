package faults

import (
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/testing/expect"
)

// The points at which a process kills itself, once the test has set a trap there.
const (
	// killMidEnqueue is after asynq's own enqueue, or before River's commit.
	killMidEnqueue   happening = "SIGKILL in an enqueue"
	killInHandler    happening = "SIGKILL in a handler"
	killBeforeRecord happening = "SIGKILL before a success is recorded"
	// killAfterRecord is before the next job is woken, and on River before the job is completed.
	killAfterRecord   happening = "SIGKILL after a success is recorded"
	killBeforeLock    happening = "SIGKILL before the middleware"
	killAfterDeferral happening = "SIGKILL before a deferral is stored"
	// killAfterRevoke is when only the middleware's copy of an asynq task exists.
	killAfterRevoke happening = "SIGKILL after a revocation"
)

// The faults that the test causes itself, besides its removals.
const (
	killWorker   happening = "SIGKILL of any worker"
	killProducer happening = "SIGKILL of any producer"
	flushLocks   happening = "flush of the locks"
)

var (
	orderFaults = []happening{
		killMidEnqueue, killBeforeLock, killInHandler, killBeforeRecord, killAfterRecord, killAfterDeferral,
		killWorker, killProducer, flushLocks, jobDeleted, jobCancelled,
	}
	// orderMishaps come from the jobs' plans, or follow from the faults.
	orderMishaps = []happening{jobRolledBack, jobDeferred, runFailed, runFailedOutside, runSnoozed, runGaveUp, jobSkipped, jobRescued}
)

// faultEvery is the mean pause between faults.
const faultEvery = 400 * time.Millisecond

func (r *orderRun) inject(fault happening) {
	switch fault {
	case killWorker:
		r.workers[r.IntN(len(r.workers))].Kill()
	case killProducer:
		r.producers[r.IntN(len(r.producers))].Kill()
	case flushLocks:
		r.locks.Do(r.t, "FLUSHALL")
	case jobDeleted, jobCancelled:
		r.removeJobs(fault)
		return
	default: // the process that dies records it
		expect.OK(r.t, r.steady.Set(r.t.Context(), trapKey(fault), "", 0).Err())
		return
	}
	r.history.record(orderEvent{What: fault, At: now()})
}

// removeJobs removes the oldest job that it can, which others are likely to wait for, and
// one more. It spares those that may be over without the test's knowing, or do the work of others.
func (r *orderRun) removeJobs(how happening) {
	waiting := slices.DeleteFunc(r.history.lives(), func(l life) bool { return l.id == "" || l.OneTry || l.Latest || !l.isOwed() })
	try := func(l life) bool {
		r.system.Learn(l.stored(), l.id)
		began := now()
		removed := remove(r.t.Context(), r.system, l.Key, how == jobCancelled)
		if removed {
			r.history.record(orderEvent{What: how, At: began, Key: l.Key})
		}
		return removed
	}
	if rest := waiting[slices.IndexFunc(waiting, try)+1:]; len(rest) > 0 {
		try(rest[r.IntN(len(rest))])
	}
}

// missing returns what has yet to happen in this run.
func (r *orderRun) missing() []happening {
	counts := r.history.counts()
	return slices.DeleteFunc(slices.Concat(r.deck, orderMishaps), func(h happening) bool { return counts[h] > 0 })
}
