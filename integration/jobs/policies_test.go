package jobs

import (
	"context"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testserver"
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
		r.await(fleet.Done, jobs[0])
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
		r.serve(fleet.Server{Policy: core.PolicyCoalesce, Parking: shortBackstop})
		job := fleet.Series("a", 1, 0)[0]
		r.enqueue(job)
		r.awaitDeliveries(3, job)
		release()
		r.tookTurns(job)
	})
}
