package jobs

import (
	"errors"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// redeploy parks jobs on the lock "a", replaces the server with next, and frees
// the lock. A place that is left behind stalls the line for longer than the test.
func (r *rig) redeploy(jobs []fleet.Job, next fleet.Server) {
	r.Helper()
	next.Parking = []core.ParkOption{longGrace, core.WithWaitSlots(0)}
	release := r.hold("a")
	stop := r.serve(fleet.Server{Parking: next.Parking})
	r.parkAll(jobs...)
	r.retire(stop)
	r.serve(next)
	release()
}

func TestJobsThatReturnWithNoLockNameGiveUpTheirPlaces(t *testing.T) {
	each(t, servers, func(r *rig) {
		jobs := fleet.Series("a", 40, 0)
		r.redeploy(jobs, fleet.Server{Key: func(fleet.Job) (string, error) { return "", nil }})
		r.ranOnce(jobs...)
		r.awaitLine("a", 0)
	})
}

func TestJobsThatReturnWithAnotherLockNameGiveUpTheirPlaces(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("b")
		jobs := fleet.Series("a", 10, 0)
		r.redeploy(jobs, fleet.Server{Key: func(fleet.Job) (string, error) { return "b", nil }})
		r.awaitLine("b", len(jobs))
		r.awaitLine("a", 0)
		release()
		r.tookTurns(jobs...)
	})
}

func TestJobsThatReturnToAnErrorGiveUpTheirPlaces(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]fleet.Server{
		"key":     {Key: func(fleet.Job) (string, error) { return "", errors.New("no such account") }},
		"options": {LockFunc: func(fleet.Job) []core.Option { return []core.Option{core.WithLimit(-1)} }},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, servers, func(r *rig) {
				jobs := fleet.Series("a", 10, 0)
				r.redeploy(jobs, next)
				r.awaitDeliveries(2, jobs...)
				r.awaitLine("a", 0)
				r.startedInOrder()
			})
		})
	}
}

func TestRaisedLimitAppliesToJobsThatAreAlreadyParked(t *testing.T) {
	each(t, servers, func(r *rig) {
		handle, open := gate("a")
		jobs := fleet.Series("a", 20, 0)
		r.redeploy(jobs, fleet.Server{
			Workers: 10, Handle: handle,
			LockFunc: func(fleet.Job) []core.Option { return []core.Option{core.WithLimit(5)} },
		})
		testserver.Eventually(r, "five jobs at once", func() bool { return r.Peak("a") >= 5 })
		open()
		r.ranOnce(jobs...)
		if peak := r.Peak("a"); peak != 5 {
			r.Errorf("%d jobs ran at once, want 5", peak)
		}
	})
}
