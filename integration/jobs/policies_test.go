package jobs

import (
	"context"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestSkipEndsABusyJobAsDoneAndUnrun(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		skipped := make(chan core.Event, 10)
		locks := r.locks(core.WithObserver(core.ObserverFunc(func(_ context.Context, event core.Event) {
			if event.Kind == core.EventSkipped {
				skipped <- event
			}
		})))
		r.serve(fleet.Server{Locks: locks, Policy: core.PolicySkip})
		jobs := fleet.Series("a", 2, 0)
		r.enqueue(jobs[0])
		if status := r.await(fleet.Done, jobs[0]); !status.Skipped || status.Lock != "a" {
			r.Errorf("status = %+v, want it marked as skipped for its lock", status)
		}
		if event := testserver.Receive(r, skipped); event.Name != "a" || event.Job.ID == "" {
			r.Errorf("event = %+v, want the lock and the job", event)
		}
		release()
		r.enqueue(jobs[1])
		r.tookTurns(jobs[1])
		r.startedInOrder(jobs[1])
	})
}

func TestCoalesceRunsOneKeepsOneAndSkipsTheRest(t *testing.T) {
	each(t, servers, func(r *rig) {
		handle, open := gate("a")
		r.serve(fleet.Server{Policy: core.PolicyCoalesce, Handle: handle})
		jobs := fleet.Series("a", 6, 0)
		r.enqueue(jobs[0])
		r.awaitStart(jobs[0])
		r.park(jobs[1])
		r.enqueue(jobs[2:]...)
		r.await(fleet.Done, jobs[2:]...)
		open()
		r.tookTurns(jobs[:2]...)
		r.startedInOrder(jobs[:2]...)
	})
}

func TestCoalescedJobKeepsItsPlaceAcrossDeliveries(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		r.serve(fleet.Server{Policy: core.PolicyCoalesce, Parking: shortFallback})
		job := fleet.Series("a", 1, 0)[0]
		r.enqueue(job)
		r.awaitDeliveries(3, job)
		release()
		r.tookTurns(job)
	})
}

// coalesceFive enqueues five jobs on the busy lock "a". The first must take a
// place, and the others give way to it. It returns the first.
func (r *rig) coalesceFive() fleet.Job {
	r.Helper()
	jobs := fleet.Series("a", 5, 0)
	r.park(jobs[0])
	r.enqueue(jobs[1:]...)
	for _, job := range jobs[1:] {
		if status := r.await(fleet.Done, job); !status.Skipped {
			r.Errorf("%s ended as %+v, want it skipped", job.Name, status)
		}
	}
	return jobs[0]
}

func TestJobIsNotCoalescedIntoOneThatWasRemoved(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(fleet.System, context.Context, string) error{
		"deleted": fleet.System.Delete, "cancelled": fleet.System.Cancel,
	} {
		t.Run(name, func(t *testing.T) {
			each(t, servers, func(r *rig) {
				release := r.hold("a")
				r.serve(fleet.Server{Policy: core.PolicyCoalesce})
				removed := fleet.Job{Name: "removed", Key: "a", Retries: 2}
				r.park(removed)
				expect.OK(r, remove(r.system, r.Context(), removed.Name))
				kept := r.coalesceFive()
				release()
				r.tookTurns(kept)
				r.startedInOrder(kept)
			})
		})
	}
}

func TestJobIsNotCoalescedIntoAPlainWaiter(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		other := r.locks(locktest.ReportQueued)
		granted := locktest.Wait(r, other, "a")
		r.serve(fleet.Server{Policy: core.PolicyCoalesce})
		kept := r.coalesceFive()
		release()
		expect.OK(r, testserver.Receive(r, granted))
		expect.OK(r, other.Close())
		r.tookTurns(kept)
	})
}

func TestJobIsNotCoalescedIntoOneOfAnotherType(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		r.serve(fleet.Server{Policy: core.PolicyCoalesce})
		other := fleet.Job{Name: "other", Key: "a", Retries: 2, Other: true}
		r.park(other)
		kept := r.coalesceFive()
		release()
		r.tookTurns(other, kept)
	})
}
