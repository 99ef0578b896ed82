package jobs

import (
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAllJobsFinishAfterA30SecondOutage(t *testing.T) {
	// The backends sit out one outage together.
	t.Parallel()
	lockRedis := testserver.StartRedis(t)
	var rigs []*rig
	jobs := map[*rig][]fleet.Job{}
	for _, backend := range servers {
		r := newRig(t, backend, lockRedis)
		rigs, jobs[r] = append(rigs, r), fleet.Series(string(backend), 10, work)
		jobs[r][9].Retries = 0 // which asynq cannot take back
		r.hold(string(backend))
		r.serve(fleet.Server{Parking: []core.ParkOption{core.WithBackstop(2 * time.Second)}})
		r.enqueue(jobs[r][:5]...)
		r.await(fleet.Parked, jobs[r][:5]...)
	}

	lockRedis.Kill()
	for _, r := range rigs {
		r.enqueue(jobs[r][5:]...)
	}
	time.Sleep(30 * time.Second)
	for _, r := range rigs {
		r.startedInOrder() // nothing runs unlocked
	}

	lockRedis.Start(t)
	for _, r := range rigs {
		r.tookTurns(jobs[r]...)
	}
}

func TestTheFallbackDelayBringsJobsBackAfterAFlush(t *testing.T) {
	each(t, servers, func(r *rig) {
		r.hold("a")
		r.serve(fleet.Server{Parking: []core.ParkOption{core.WithBackstop(3 * time.Second)}})
		jobs := fleet.Series("a", 10, work)
		r.enqueue(jobs...)
		r.await(fleet.Parked, jobs...)
		r.wipeLocks()
		r.tookTurns(jobs...)
	})
}

func TestFailOpenRunsJobsDuringAnOutage(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		r.serve(fleet.Server{Lock: []core.Option{core.FailOpen()}})
		r.lockRedis.Kill()
		jobs := fleet.Series("a", 2, 0)
		r.enqueue(jobs...)
		r.ranOnce(jobs...)
	})
}

func TestRemovedParkedJobsNeitherRunNorHoldUpTheLine(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		release := r.hold("a")
		// A line that waited out this grace would fail the test.
		r.serve(fleet.Server{Parking: []core.ParkOption{core.WithGrace(10 * time.Minute)}})
		jobs := fleet.Series("a", 3, 0)
		r.park(jobs...)
		expect.OK(r, r.system.Delete(r.Context(), jobs[0].Name))
		expect.OK(r, r.system.Cancel(r.Context(), jobs[1].Name))
		release()
		r.tookTurns(jobs[2])
		r.startedInOrder(jobs[2])
		r.await(fleet.Deleted, jobs[0])
		r.await(fleet.Dead, jobs[1])
	})
}

func TestGracefulShutdownLosesNoJobAndSpendsNoRetry(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		stop := r.serve(fleet.Server{})
		jobs := fleet.Series("a", 10, work)
		jobs[9].Retries = 0 // which on asynq is still in its worker at the end
		r.enqueue(jobs...)
		r.awaitSeen(jobs...)
		stop()
		release()
		r.serve(fleet.Server{})
		r.tookTurns(jobs...)
	})
}

func TestClosingTheLocksBeforeTheServerLosesNoJob(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		locks := r.locks()
		stop := r.serve(fleet.Server{Locks: locks, Parking: shortFallback})
		jobs := fleet.Series("a", 4, work)
		jobs[0].Retries, jobs[3].Retries = 0, 0
		r.enqueue(jobs[:2]...)
		r.awaitSeen(jobs[:2]...)
		expect.OK(r, locks.Close())
		r.enqueue(jobs[2:]...)
		r.awaitSeen(jobs[2:]...)
		stop()
		release()
		r.serve(fleet.Server{})
		r.tookTurns(jobs...)
	})
}
