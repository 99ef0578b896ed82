package jobs

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const work = 20 * time.Millisecond

func TestBusyAndQuietKeysAllFinishWithoutOverlap(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		jobs := slices.Concat(fleet.Series("a", 30, work), fleet.Series("b", 10, work), fleet.Series("c", 1, work))
		r.enqueue(jobs...)
		r.serve(fleet.Server{})
		r.serve(fleet.Server{})
		r.tookTurns(jobs...)
	})
}

func TestParkedJobsRunInArrivalOrder(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		release := r.hold("a")
		// A long grace keeps a slow machine from passing anyone over.
		r.serve(fleet.Server{Parking: []core.ParkOption{core.WithGrace(time.Minute)}})
		jobs := fleet.Series("a", 5, work)
		r.park(jobs...)
		release()
		r.tookTurns(jobs...)
		r.startedInOrder(jobs...)
	})
}

func TestBlockedJobsGiveTheirWorkersBack(t *testing.T) {
	each(t, servers, func(r *rig) {
		handle, open := gate("slow")
		slow, other := fleet.Series("slow", 20, 0), fleet.Series("other", 1, 0)
		r.enqueue(slices.Concat(slow, other)...)
		r.serve(fleet.Server{Workers: 4, Handle: handle})
		r.tookTurns(other...)
		open()
		r.tookTurns(slow...)
	})
}

func TestSecondJobOnAKeyWaitsThoughWorkersAreIdle(t *testing.T) {
	each(t, servers, func(r *rig) {
		handle, open := gate("a")
		r.serve(fleet.Server{Handle: handle})
		jobs := fleet.Series("a", 2, 0)
		r.enqueue(jobs[0])
		r.awaitStart(jobs[0])
		r.park(jobs[1])
		r.startedInOrder(jobs[0])
		open()
		r.tookTurns(jobs...)
	})
}

func TestLimitHoldsAcrossServers(t *testing.T) {
	each(t, servers, func(r *rig) {
		handle, open := gate("export")
		for range 3 {
			r.serve(fleet.Server{Handle: handle, Lock: []core.Option{core.WithLimit(2)}})
		}
		jobs := fleet.Series("export", 20, work)
		r.enqueue(jobs...)
		r.awaitSeen(jobs...)
		testserver.Eventually(r, "two jobs at once", func() bool { return r.Peak("export") >= 2 })
		open()
		r.ranOnce(jobs...)
		if peak := r.Peak("export"); peak != 2 {
			r.Errorf("%d jobs ran at once, want 2", peak)
		}
	})
}

func TestRetryJoinsTheBackOfTheLine(t *testing.T) {
	each(t, servers, func(r *rig) {
		jobs := fleet.Series("a", 3, 0)
		var failed atomic.Bool
		handle, open := gate("a")
		release := r.hold("a")
		r.serve(fleet.Server{
			Parking: []core.ParkOption{core.WithGrace(time.Minute)},
			Handle: func(ctx context.Context, job fleet.Job) error {
				if job == jobs[0] && !failed.Swap(true) {
					return errors.New("first attempt")
				}
				return handle(ctx, job)
			},
		})
		r.park(jobs...)
		release()
		// The second job holds the lock until the retry is in line too.
		r.awaitStart(jobs[1])
		testserver.Eventually(r, "the retry to be parked", func() bool {
			status := r.status(jobs[0])
			return status.State == fleet.Parked && status.Spent == 1
		})
		open()
		r.await(fleet.Done, jobs...)
		r.startedInOrder(jobs[0], jobs[1], jobs[2], jobs[0])
	})
}

func TestBothJobSystemsAndDoShareOneLock(t *testing.T) {
	t.Parallel()
	lockRedis := testserver.StartRedis(t)
	var all fleet.Ledger
	handle := func(ctx context.Context, job fleet.Job) error {
		defer all.Begin(job)()
		return fleet.Work(ctx, job)
	}
	rigs := []*rig{newRig(t, fleet.Asynq, lockRedis), newRig(t, fleet.River, lockRedis)}
	release := rigs[0].hold("shared")
	// With neither a fallback delay nor the end of a grace in reach, only a prompt
	// wake from the other side moves the line.
	for _, r := range rigs {
		r.serve(fleet.Server{Handle: handle, Parking: []core.ParkOption{core.WithGrace(10 * time.Minute)}})
	}
	jobs := fleet.Series("shared", 6, work)
	for i, job := range jobs {
		rigs[i%2].park(job)
	}
	locks, done := rigs[0].locks(), make(chan error, 1)
	go func() {
		done <- locks.Do(t.Context(), "shared", func(ctx context.Context) error {
			return handle(ctx, fleet.Job{Name: "do", Key: "shared", Work: work})
		})
	}()
	release()
	expect.OK(rigs[0], testserver.Receive(t, done))
	for i, job := range jobs {
		rigs[i%2].ranOnce(job)
	}
	want := []string{"shared-0", "shared-1", "shared-2", "shared-3", "shared-4", "shared-5", "do"}
	if got := all.Started(); !slices.Equal(got, want) || all.Peak("shared") != 1 {
		t.Errorf("started %v, %d at once; want %v, one at a time", got, all.Peak("shared"), want)
	}
}
