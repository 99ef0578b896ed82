package jobs

import (
	"slices"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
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

// line returns the names of the jobs in a lock's line, in order.
func (r *rig) line(name string) (jobs []fleet.Job) {
	for request, err := range r.locks().Line(r.Context(), name) {
		expect.OK(r, err)
		jobs = append(jobs, fleet.Job{Name: request.Metadata["name"]})
	}
	return jobs
}

func TestPausedQueueHoldsUpNoOtherAndKeepsItsOrder(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		// A grace for each doubling of the absent jobs would outlast the test's
		// patience, and two graces do not.
		server := fleet.Server{Workers: 20, Queues: []string{sideQueue}, Parking: []core.ParkOption{core.WithGrace(10 * time.Second)}}
		server.LockFunc = func(job fleet.Job) []core.Option {
			return []core.Option{core.WithMetadata(map[string]string{"name": job.Name})}
		}
		stop := r.serve(server)
		r.parkAll(sideJobs(500)...)
		r.retire(stop) // River's running clients would learn of the pause only later
		expect.OK(r, r.system.Pause(r.Context(), sideQueue))
		paused := r.line("a")
		server.Workers = 1 // so that jobs reach the lock in the order of their delivery
		r.serve(server)
		present := fleet.Job{Name: "present", Key: "a", Retries: 2}
		r.park(present)

		release()
		r.tookTurns(present)
		expect.OK(r, r.system.Resume(r.Context(), sideQueue))
		for step := range slices.Chunk(paused, 10) { // each with its own patience
			r.awaitStart(step[len(step)-1])
		}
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
		expect.OK(r, r.system.DeleteQueue(r.Context(), sideQueue))
		r.serve(server)

		release()
		r.tookTurns(present)
		r.awaitLine("a", 0)
		r.startedInOrder(present)
	})
}
