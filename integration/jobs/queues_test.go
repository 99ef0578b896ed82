package jobs

import (
	"slices"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

const sideQueue = "side"

// sideJobs returns n jobs on the lock "a", in a queue of their own.
func sideJobs(n int) []fleet.Job {
	jobs := fleet.Series("a", n, 0)
	for i := range jobs {
		jobs[i].Queue = sideQueue
	}
	return jobs
}

func TestPausedQueueHoldsUpNoOtherAndKeepsItsOrder(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		// One worker delivers the jobs in order. A grace for each doubling of
		// their number would outlast the test's patience, and two graces do not.
		server := fleet.Server{Workers: 1, Queues: []string{sideQueue}, Parking: []core.ParkOption{core.WithGrace(10 * time.Second)}}
		stop := r.serve(server)
		paused := sideJobs(500)
		r.parkAll(paused...)
		r.retire(stop) // River's running clients would learn of the pause only later
		r.must(r.system.Pause(r.Context(), sideQueue))
		r.serve(server)
		present := fleet.Job{Name: "present", Key: "a", Retries: 2}
		r.park(present)

		release()
		r.tookTurns(present)
		r.must(r.system.Resume(r.Context(), sideQueue))
		r.awaitLine("a", 0)
		r.tookTurns(paused[len(paused)-1])
		r.startedInOrder(slices.Concat([]fleet.Job{present}, paused)...)
	})
}

func TestDeletedQueuesPlacesAreDropped(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		server := fleet.Server{Workers: 20, Queues: []string{sideQueue}, Parking: []core.ParkOption{longGrace, core.WithWaitSlots(0)}}
		stop := r.serve(server)
		r.parkAll(sideJobs(300)...)
		present := fleet.Job{Name: "present", Key: "a", Retries: 2}
		r.park(present)
		r.retire(stop) // the next server has never seen the queue's jobs
		r.must(r.system.DeleteQueue(r.Context(), sideQueue))
		r.serve(server)

		release()
		r.tookTurns(present)
		r.awaitLine("a", 0)
		r.startedInOrder(present)
	})
}
