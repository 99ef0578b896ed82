package jobs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// shortLiveness is below the 5 s in which asynq hears from a live worker, so that a job can be
// taken for dead.
const shortLiveness = 2 * time.Second

func TestAKilledWorkersOrderedJobsAreRetriedInOrder(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		c := cluster{o.rig, o.lockRedis.Client(o)}
		jobs := named("a", "b", "c")
		last := fleet.Job{Name: "last attempt", Key: "other", Work: -1}
		behind := fleet.Job{Name: "behind it", Key: "other"}
		jobs[0].Work = -1
		o.add(append(jobs, last, behind)...)
		victim := c.spawnWith(core.PolicyOrdered)
		c.awaitEntry("start a")
		c.awaitEntry("start last attempt")
		o.server.Handle = func(context.Context, fleet.Job) error { return nil }
		victim.Kill()
		o.start()

		if status := o.await(fleet.Done, jobs[0]); status.Spent != 1 || status.LastError != jobdriver.RescueError {
			o.Errorf("the killed job ended as %+v", status)
		}
		o.awaitEvent(core.EventRescued)
		o.wantError(o.await(fleet.Dead, last), jobdriver.RescueError)
		o.await(fleet.Done, jobs[1], jobs[2], behind)
		if got := slices.DeleteFunc(o.Started(), func(name string) bool { return name == behind.Name }); fmt.Sprint(got) != "[a b c]" {
			o.Errorf("jobs started as %v", got)
		}
	})
}

// No lock would keep a second delivery from running beside such a handler.
func TestAJobThatRunsOnPastItsLeaseIsNotRescued(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Lock: []core.Option{core.WithTTL(100 * time.Millisecond)}}, func(o *orderedRig) {
		o.liveness = shortLiveness
		o.server.Handle = func(_ context.Context, job fleet.Job) error {
			time.Sleep(job.Work)
			return nil
		}
		jobs := named("a", "b")
		jobs[0].Work = 3 * shortLiveness
		o.add(jobs...)
		o.start()
		o.tookTurns(jobs...)
	})
}

func TestAJobThatRunsUnlockedIsNotRescuedWhenTheStoreReturns(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		o := newOrderedRig(r, fleet.Server{Lock: []core.Option{core.FailOpen()}})
		o.liveness = shortLiveness
		jobs := named("a")
		jobs[0].Work = 4 * shortLiveness
		o.add(jobs...)
		o.lockRedis.Kill()
		o.start()
		o.awaitStart(jobs[0])
		o.lockRedis.Start(r)
		o.ranOnce(jobs...)
	})
}

func TestALastAttemptThatIsRescuedBeforeItBeganStillRuns(t *testing.T) {
	scenario := func(o *orderedRig) {
		o.liveness = shortLiveness
		job, stuck := fleet.Job{Name: "a", Key: "k"}, make(chan struct{})
		want := "a"
		if o.server.Unconfigured { // its id does not show that it has the policy, but an earlier job does
			o.add(fleet.Job{Name: "earlier", Key: "other"})
			want = "earlier a"
		}
		o.add(job)
		// The first delivery goes no further than that of a worker which is killed.
		hung := o.withLocks()
		hung.Workers, hung.Brisk, hung.Delivered = 1, true, func(delivered fleet.Job) {
			if o.Deliver(delivered); delivered.Name == job.Name {
				<-stuck
			}
		}
		hung.Handle = func(_ context.Context, job fleet.Job) error { o.Begin(job)(); return nil }
		shutdown, err := o.system.Serve(hung)
		expect.OK(o, err)
		defer shutdown()
		resume := sync.OnceFunc(func() { close(stuck) })
		defer resume()
		o.awaitDeliveries(1, job)
		o.start()
		o.await(fleet.Done, job)
		resume()
		o.awaitEvent(core.EventAcknowledged)
		o.started(want)
	}
	eachOrdered(t, allBackends, fleet.Server{}, scenario)
	t.Run("without Configure", func(t *testing.T) { eachOrdered(t, allBackends[1:], fleet.Server{Unconfigured: true}, scenario) })
}

func TestNoJobIsRescuedWhileItHoldsItsLockOrTheStoreIsDown(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		o := newOrderedRig(r, fleet.Server{})
		o.liveness = shortLiveness
		resume := make(chan struct{})
		o.server.Handle = func(context.Context, fleet.Job) error {
			<-resume
			return nil
		}
		jobs := named("a")
		o.add(jobs...)
		o.start()
		o.awaitStart(jobs[0])
		time.Sleep(2 * shortLiveness) // nothing is to happen, so there is no signal to wait for
		o.lockRedis.Kill()
		time.Sleep(2 * shortLiveness)
		close(resume)
		o.ranOnce(jobs...)
		if rescues := o.count(core.EventRescued); rescues != 0 {
			r.Errorf("the job was rescued %d times", rescues)
		}
	})
}

// Such a job has no request in the lock, as if its worker were dead.
func TestAJobIsNotRescuedFromAWorkerThatDoesNotOrderItYet(t *testing.T) {
	for name, policy := range map[string]core.Policy{"for its policy": core.PolicyWait, "for its key": core.PolicyOrdered} {
		t.Run(name, func(t *testing.T) {
			eachOnRedis(t, allBackends[1:], func(r *rig) {
				o, jobs := newOrderedRig(r, fleet.Server{}), named("a", "b")
				handle, open := gate("k")
				o.liveness = shortLiveness
				o.enqueue(jobs[0])
				o.serve(fleet.Server{Workers: 1, Policy: policy, Handle: handle, Key: func(fleet.Job) (string, error) { return "", nil }})
				o.awaitStart(jobs[0])
				o.start()
				o.park(jobs[1])
				time.Sleep(3 * shortLiveness) // nothing is to happen, so there is no signal to wait for
				open()
				o.ranOnce(jobs...)
				expect.Equal(o, "rescues", o.count(core.EventRescued), 0)
			})
		})
	}
}

// The dead worker's request for that job is still in the lock.
func TestARescuedJobIsNotRescuedAgainFromAWorkerThatDoesNotOrderIt(t *testing.T) {
	eachOnRedis(t, allBackends[1:], func(r *rig) {
		o, c, job := newOrderedRig(r, fleet.Server{}), cluster{r, r.lockRedis.Client(r)}, named("a")[0]
		o.liveness, job.Work = shortLiveness, -1
		o.add(job)
		victim := c.spawnWith(core.PolicyOrdered)
		c.awaitEntry("start a")
		victim.Kill()
		resume := make(chan struct{})
		o.serve(fleet.Server{Key: func(fleet.Job) (string, error) { return "", nil }, Handle: func(context.Context, fleet.Job) error {
			<-resume
			return nil
		}})
		o.server.Queues, o.server.OwnQueues = []string{"other"}, true // it only rescues
		o.start()
		o.awaitStart(job)
		time.Sleep(3 * shortLiveness) // nothing is to happen, so there is no signal to wait for
		close(resume)
		expect.Equal(o, "attempts that it spent", o.await(fleet.Done, job).Spent, 1)
	})
}
