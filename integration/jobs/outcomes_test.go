package jobs

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// The job system has the last word on whether an ordered job has succeeded.

func TestAJobThatFailsFurtherOutRunsAgainBeforeTheNext(t *testing.T) {
	failures := map[string]func() error{
		"error":  func() error { return errFailed },
		"panic":  func() error { panic(errFailed) },
		"snooze": func() error { return fleet.ErrPostpone },
	}
	for name, unconfigured := range map[string]bool{"configured": false, "not configured": true} {
		t.Run(name, func(t *testing.T) {
			eachOrdered(t, allBackends, fleet.Server{Unconfigured: unconfigured, RetryDelay: time.Millisecond}, func(o *orderedRig) {
				o.server.After = func(job fleet.Job, err error) error {
					if fail := failures[job.Name]; fail != nil && err == nil && o.runs(job) == 1 {
						return fail()
					}
					return err
				}
				jobs := named("error", "panic", "snooze", "last")
				o.add(jobs...)
				o.start()
				o.await(fleet.Done, jobs...)
				o.started("error error panic panic snooze snooze last")
			})
		})
	}
}

func TestAJobThatIsGivenUpHaltsItsNameWhereverThatIsDecided(t *testing.T) {
	for _, where := range []string{"in the handler", "further out"} {
		t.Run(where, func(t *testing.T) {
			eachOrdered(t, allBackends, fleet.Server{Halt: true}, func(o *orderedRig) {
				giveUp := func(job fleet.Job, err error) error {
					if job.Name == "a" && err == nil && o.runs(job) == 1 {
						return fleet.ErrGiveUp
					}
					return err
				}
				if where == "further out" {
					o.server.After = giveUp
				} else {
					o.server.Handle = func(_ context.Context, job fleet.Job) error { return giveUp(job, nil) }
				}
				jobs := named("a", "b")
				o.add(jobs...)
				o.start()
				o.awaitEvent(core.EventHalted)
				o.await(fleet.Parked, jobs[1])
				o.started("a")
				expect.OK(o, o.system.Retry(o.Context(), "a"))
				o.ranOnce(jobs[1])
				o.awaitEvent(core.EventResumed)
				o.started("a a b")
			})
		})
	}
}

func TestAJobKeepsItsLockWhileMiddlewareFurtherOutGoesOn(t *testing.T) {
	eachOrdered(t, servers, fleet.Server{}, func(o *orderedRig) {
		committing, committed := make(chan struct{}), make(chan struct{})
		o.server.After = func(job fleet.Job, err error) error {
			if job.Name == "a" && err == nil {
				close(committing)
				<-committed
			}
			return err
		}
		jobs := named("a", "b")
		o.add(jobs...)
		o.start()
		testserver.Receive(o, committing)
		o.await(fleet.Parked, jobs[1])
		if info, err := o.locks().Inspect(o.Context(), "k"); err != nil || info.Holders != 1 {
			o.Errorf("the lock is %+v, %v; want it held", info, err)
		}
		o.started("a")
		close(committed)
		o.tookTurns(jobs...)
	})
}

// asynq requeues a task that outlasts its shutdown, and lets the handler run on.
func TestATaskThatSucceedsAfterAsynqGaveItUpRunsAgainBeforeTheNext(t *testing.T) {
	eachOrdered(t, []fleet.Backend{fleet.Asynq}, fleet.Server{}, func(o *orderedRig) {
		var first atomic.Bool
		o.server.Handle = func(ctx context.Context, _ fleet.Job) error {
			if !first.Swap(true) {
				<-ctx.Done()
			}
			return nil
		}
		jobs := named("a", "b")
		o.add(jobs...)
		old := o.withLocks()
		old.Workers, old.Brisk, old.Delivered = 1, true, o.Deliver
		shutdown, err := o.system.Serve(old) // its locks stay open
		expect.OK(o, err)
		testserver.Eventually(o, "the first run", first.Load)
		shutdown()
		o.start()
		o.ranOnce(jobs...)
		o.started("a b")
	})
}

func TestAShutdownRightAfterAJobFreesItsLockAndWakesTheNext(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Unconfigured: true, Workers: 1}, func(o *orderedRig) {
		handle, open := gate("k")
		o.server.Handle = handle
		jobs := named("a")
		o.add(jobs...)
		stop := o.start()
		o.awaitStart(jobs[0])
		open()
		stop()
		lease, err := o.locks().TryAcquire(o.Context(), "k")
		expect.OK(o, err)
		expect.OK(o, lease.Release(o.Context()))
		if lost := o.count(core.EventLost); lost != 0 {
			o.Errorf("%d leases were reported as lost", lost)
		}
	})
}
