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
	"github.com/queuedlock/qlock/internal/testing/testserver"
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

// A lease that has reached its TTL leaves the job with no live request, as a dead worker does.
func TestAJobThatIsWronglyRescuedAndThenSucceedsDoesNotRunAgain(t *testing.T) {
	for name, unconfigured := range map[string]bool{"configured": false, "not configured": true} {
		t.Run(name, func(t *testing.T) {
			server := fleet.Server{Workers: 1, Unconfigured: unconfigured, Lock: []core.Option{core.WithTTL(100 * time.Millisecond)}}
			eachOrdered(t, allBackends, server, func(o *orderedRig) {
				o.liveness = shortLiveness
				resume := make(chan struct{})
				o.server.Handle = func(context.Context, fleet.Job) error {
					<-resume
					return nil
				}
				jobs := named("a", "b")
				o.add(jobs...)
				o.start()
				o.awaitEvent(core.EventRescued)
				o.must(o.system.Pause(o.Context(), fleet.DefaultQueue))
				close(resume)
				o.awaitSequences("the success to be recorded", func(all []core.Sequence) bool { return len(all) == 0 })
				o.must(o.system.Resume(o.Context(), fleet.DefaultQueue))
				o.await(fleet.Done, jobs...)
				o.awaitEvent(core.EventAcknowledged)
				o.started("a b")
			})
		})
	}
}

func TestALastAttemptThatIsRescuedBeforeItBeganStillRuns(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		o.liveness = shortLiveness
		job, stuck := fleet.Job{Name: "a", Key: "k"}, make(chan struct{})
		o.add(job)
		// The first delivery goes no further than that of a worker which is killed.
		hung := o.withLocks()
		hung.Workers, hung.Brisk, hung.Delivered = 1, true, func(fleet.Job) { o.Deliver(job); <-stuck }
		hung.Handle = func(_ context.Context, job fleet.Job) error { o.Begin(job)(); return nil }
		shutdown, err := o.system.Serve(hung)
		o.must(err)
		defer shutdown()
		resume := sync.OnceFunc(func() { close(stuck) })
		defer resume()
		o.awaitDeliveries(1, job)
		o.start()
		o.await(fleet.Done, job)
		resume()
		o.awaitEvent(core.EventAcknowledged)
		o.started("a")
	})
}

func TestNoJobIsRescuedWhileItHoldsItsLockOrTheStoreIsDown(t *testing.T) {
	t.Parallel()
	for _, backend := range servers {
		t.Run(string(backend), func(t *testing.T) {
			t.Parallel()
			o := newOrderedRig(newRig(t, backend, testserver.StartRedis(t)), fleet.Server{})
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
				t.Errorf("the job was rescued %d times", rescues)
			}
		})
	}
}
