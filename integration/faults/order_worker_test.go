package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/queuedlock/qlock/core"
)

// What a worker does with an ordered job, whichever system delivers it.

const (
	orderConcurrency = 4
	// retryDelay follows a failure or a snooze.
	retryDelay = 50 * time.Millisecond
)

// The short back-stop is for a first job whose place in the lock's queue is flushed.
var orderParking = []core.ParkOption{core.WithBackstop(2 * liveness), core.WithGrace(grace), core.WithWaitSlots(orderConcurrency / 2)}

// The handler's errors, which each job system translates.
var (
	errFails   = errors.New("fails")
	errSnoozes = errors.New("snoozes")
	errGivesUp = errors.New("gives up")
)

// orderedDelivery is one handing of an ordered job to this worker.
type orderedDelivery struct {
	orderedJob
	succeeded, deferred bool
}

type orderedDeliveryKey struct{}

// deliver calls locked, which is the lock middleware around handle.
func (p *orderProcess) deliver(ctx context.Context, j orderedJob, locked func(context.Context) error) error {
	d := &orderedDelivery{orderedJob: j}
	err := locked(context.WithValue(ctx, orderedDeliveryKey{}, d))
	switch {
	case d.succeeded:
		if p.note(successRecorded, j.Key); !j.OneTry { // which would not be delivered again
			p.pass(killAfterRecord, j.Key)
		}
	case d.deferred:
		p.pass(killAfterDeferral, j.Key)
	}
	return err
}

// handle is a job's work. It ignores the loss of its lock, as the order must not
// depend on that.
func (p *orderProcess) handle(ctx context.Context) error {
	d := ctx.Value(orderedDeliveryKey{}).(*orderedDelivery)
	p.note(runStarted, d.Key)
	p.pass(killInHandler, d.Key)
	time.Sleep(rand.N(10 * time.Millisecond))
	isFirstRun := func() bool { return p.steady.SAdd(context.Background(), "have-run", d.Key).Val() == 1 }
	switch {
	case d.Plan == givesUp:
		p.note(runGaveUp, d.Key)
		return errGivesUp
	case d.Plan == failsOnce && d.OneTry:
		p.note(runGaveUp, d.Key)
		return errFails
	case d.Plan == failsOnce && isFirstRun():
		p.note(runFailed, d.Key)
		return errFails
	case d.Plan == snoozesOnce && !d.OneTry && isFirstRun(): // asynq would archive it
		p.note(runSnoozed, d.Key)
		return errSnoozes
	}
	d.succeeded = true
	p.note(runSucceeded, d.Key)
	p.pass(killBeforeRecord, d.Key)
	return nil
}

func (p *orderProcess) observe(ctx context.Context, e core.Event) {
	switch d, ok := ctx.Value(orderedDeliveryKey{}).(*orderedDelivery); {
	case ok && e.Kind == core.EventDeferred:
		d.deferred = true
		p.note(jobDeferred, d.Key)
	case ok && e.Kind == core.EventAcknowledged:
		p.note(jobAcknowledged, d.Key)
	}
}
