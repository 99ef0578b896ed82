package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/core"
)

// What a worker does with an ordered job, whichever system delivers it.

const (
	orderConcurrency = 4
	// retryDelay follows a failure or a snooze.
	retryDelay = 50 * time.Millisecond
	// maxDelay is short, so that a run which PolicyLatest puts off is not taken for a stall.
	maxDelay = 200 * time.Millisecond
)

// The short back-stop is for a first job whose place in the lock's queue is flushed.
var orderParking = []core.ParkOption{core.WithBackstop(2 * liveness), core.WithGrace(grace), core.WithWaitSlots(orderConcurrency / 2)}

// The handler's errors, which each job system translates.
var (
	errFails   = errors.New("fails")
	errSnoozes = errors.New("snoozes")
	errGivesUp = errors.New("gives up")
)

// keyFor returns the lock name that the middleware with PolicyLatest gives a job, or the other.
func (j orderedJob) keyFor(latest bool) string {
	if j.Latest != latest {
		return ""
	}
	return j.Lock
}

// orderedDelivery is one handing of an ordered job to this worker.
type orderedDelivery struct {
	orderedJob
	handled, deferred bool
	succeeded         atomic.Bool
}

type orderedDeliveryKey struct{}

// deliver is the outermost middleware. It calls locked, which is the lock middleware around handle.
func (p *orderProcess) deliver(ctx context.Context, j orderedJob, locked func(context.Context) error) error {
	p.pass(killBeforeLock, j.Key)
	d := &orderedDelivery{orderedJob: j}
	err := locked(context.WithValue(ctx, orderedDeliveryKey{}, d))
	switch {
	case d.handled && j.Plan == failsOutside && j.OneTry:
		p.note(runGaveUp, j.Key)
		return errFails
	case d.handled && j.Plan == failsOutside && p.isFirstRun(j):
		p.note(runFailedOutside, j.Key)
		return errFails
	case d.handled:
		d.succeeded.Store(true)
		p.note(runSucceeded, j.Key)
	case d.deferred:
		p.pass(killAfterDeferral, j.Key)
	}
	return err
}

func (p *orderProcess) isFirstRun(j orderedJob) bool {
	return p.steady.SAdd(context.Background(), "have-run", j.Key).Val() == 1
}

// handle is a job's work. It ignores the loss of its lock, as the order must not
// depend on that.
func (p *orderProcess) handle(ctx context.Context) error {
	d := ctx.Value(orderedDeliveryKey{}).(*orderedDelivery)
	p.note(runStarted, d.Key)
	p.pass(killInHandler, d.Key)
	time.Sleep(rand.N(10 * time.Millisecond))
	switch {
	case d.Plan == givesUp:
		p.note(runGaveUp, d.Key)
		return errGivesUp
	case d.Plan == failsOnce && d.OneTry:
		p.note(runGaveUp, d.Key)
		return errFails
	case d.Plan == failsOnce && p.isFirstRun(d.orderedJob):
		p.note(runFailed, d.Key)
		return errFails
	case d.Plan == snoozesOnce && !d.OneTry && p.isFirstRun(d.orderedJob): // asynq would archive it
		p.note(runSnoozed, d.Key)
		return errSnoozes
	}
	d.handled = true
	p.pass(killBeforeRecord, d.Key)
	return nil
}

func (p *orderProcess) observe(ctx context.Context, e core.Event) {
	switch d, ok := ctx.Value(orderedDeliveryKey{}).(*orderedDelivery); {
	case e.Kind == core.EventRescued:
		p.send(orderEvent{What: jobRescued, Lock: e.Name})
	case e.Kind == core.EventSkipped:
		p.note(jobSkipped, "")
	case ok && e.Kind == core.EventAcquired:
		p.note(lockGranted, d.Key)
	case ok && e.Kind == core.EventReleased && d.succeeded.Load():
		p.note(successRecorded, d.Key)
		p.pass(killAfterRecord, d.Key)
	case ok && e.Kind == core.EventDeferred:
		d.deferred = true
		p.note(jobDeferred, d.Key)
	case ok && e.Kind == core.EventAcknowledged:
		p.note(jobAcknowledged, d.Key)
	}
}
