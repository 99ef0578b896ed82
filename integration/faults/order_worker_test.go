package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// What a worker does with an ordered job, whichever system delivers it.

const (
	orderConcurrency = 4
	// retryDelay follows a failure on asynq.
	retryDelay = 50 * time.Millisecond
	// maxDelay is short, so that a run which PolicyLatest puts off is not taken for a stall.
	maxDelay = 200 * time.Millisecond
)

// The short fallback delay is for a first job whose place in the lock's queue is flushed.
var orderParking = []core.ParkOption{core.WithBackstop(2 * liveness), core.WithGrace(grace), core.WithWaitSlots(orderConcurrency / 2)}

var errFails = errors.New("fails")

// serve works on jobs until ctx ends.
func (p *orderProcess) serve(ctx context.Context, system fleet.System) error {
	s := p.middlewares(system)
	s.Queues, s.OwnQueues, s.Weights = orderQueues, true, map[string]int{orderQueues[0]: 3}
	s.Handle, s.Around, s.Poll = p.handle, p.deliver, 2*retryDelay
	s.Workers, s.RetryDelay = orderConcurrency, retryDelay
	if p.Postgres != "" {
		// River has workers for each queue. The delay is so short that it needs no scheduler, and so
		// no leader. Yet it outlasts the 250 ms that River may take to store a failure, so others see it.
		s.Workers, s.RetryDelay = orderConcurrency/len(orderQueues), liveness/2
	}
	stop, err := system.Serve(s)
	if err != nil {
		return err
	}
	defer stop()
	p.note(processReady, "")
	<-ctx.Done()
	return nil
}

// interruptRevocation dies once asynq has deleted the doomed task.
func (p *orderProcess) interruptRevocation(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
	id, err := p.doomed.Load(), next(ctx, cmd)
	if id != nil && err == nil && slices.Contains(cmd.Args(), id) {
		p.die(killAfterRevoke, id.(string))
	}
	return err
}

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
func (p *orderProcess) deliver(ctx context.Context, given fleet.Delivery, locked func(context.Context) error) error {
	j := jobIn(given.Job)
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
	if errors.Is(err, asynq.RevokeTask) {
		if p.note(jobRevoked, j.Key); p.springs(killAfterRevoke) {
			p.doomed.Store(j.Key)
		}
	}
	return err
}

func (p *orderProcess) isFirstRun(j orderedJob) bool {
	return p.steady.SAdd(context.Background(), "have-run", j.Key).Val() == 1
}

// handle is a job's work. It ignores the loss of its lock, as the order must not
// depend on that.
func (p *orderProcess) handle(ctx context.Context, _ fleet.Job) error {
	d := ctx.Value(orderedDeliveryKey{}).(*orderedDelivery)
	p.note(runStarted, d.Key)
	p.pass(killInHandler, d.Key)
	time.Sleep(rand.N(10 * time.Millisecond))
	switch {
	case d.Plan == givesUp:
		p.note(runGaveUp, d.Key)
		return fleet.ErrGiveUp
	case d.Plan == failsOnce && d.OneTry:
		p.note(runGaveUp, d.Key)
		return errFails
	case d.Plan == failsOnce && p.isFirstRun(d.orderedJob):
		p.note(runFailed, d.Key)
		return errFails
	case d.Plan == snoozesOnce && !d.OneTry && p.isFirstRun(d.orderedJob): // asynq would archive it
		p.note(runSnoozed, d.Key)
		return fleet.ErrPostpone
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
