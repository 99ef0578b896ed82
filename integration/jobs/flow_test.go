package jobs

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const bankCap = 3

// transferLocks give a job with an Also that lock, and a share of the bank's.
var transferLocks = []fleet.Also{
	{Key: func(job fleet.Job) string { return job.Also }},
	{Lock: []core.Option{core.WithLimit(bankCap)}, Key: func(job fleet.Job) string {
		if job.Also == "" {
			return ""
		}
		return "bank"
	}},
}

// transfers are among 12 accounts. Some are from an account to itself.
func transfers(n int) []fleet.Job {
	random, jobs := rand.New(rand.NewPCG(15, 0)), fleet.Series("transfer", n, 5*time.Millisecond)
	for i := range jobs {
		jobs[i].Key, jobs[i].Also = fmt.Sprint("account:", random.IntN(12)), fmt.Sprint("account:", random.IntN(12))
	}
	return jobs
}

func (r *rig) awaitNoLocks() {
	r.Helper()
	locks := r.locks()
	testserver.Eventually(r, "every line to be empty", func() bool {
		time.Sleep(pollGap)
		for range locks.Locks(r.Context(), "") {
			return false
		}
		return true
	})
}

func TestTransfersNeverOverlapOrDeadlockAndLeaveWorkersFree(t *testing.T) {
	each(t, servers, func(r *rig) {
		var mu sync.Mutex
		inUse, opened := map[string]int{}, make(chan struct{})
		use := func(job fleet.Job, n int) {
			mu.Lock()
			defer mu.Unlock()
			for _, name := range slices.Compact([]string{job.Key, job.Also, "bank"}) {
				if inUse[name] += n; inUse[name] > bankCap || inUse[name] > 1 && name != "bank" {
					r.Errorf("%d jobs ran at once on %s", inUse[name], name)
				}
			}
		}
		for range 2 {
			r.serve(fleet.Server{Also: transferLocks, Handle: func(ctx context.Context, job fleet.Job) error {
				if job.Also != "" {
					use(job, 1)
					defer use(job, -1)
					<-opened
				}
				return fleet.Work(ctx, job)
			}})
		}
		open := sync.OnceFunc(func() { close(opened) })
		defer open()
		jobs, unrelated := transfers(200), fleet.Job{Name: "unrelated", Key: "other", Retries: 2}
		r.enqueue(append(jobs, unrelated)...)
		r.awaitSeen(jobs...) // each with its own patience
		r.ranOnce(unrelated) // while no transfer can end
		open()
		for n := range jobs { // any job may be the last, which on a busy machine is over a minute away
			testserver.Eventually(r, "a further transfer", func() bool { return len(r.Started()) > n })
		}
		r.ranOnce(jobs...)
		r.awaitNoLocks()
	})
}

func TestATransferGetsThroughTwoEndlessStreams(t *testing.T) {
	each(t, servers, func(r *rig) {
		ctx, stop := context.WithCancel(r.Context())
		var streams sync.WaitGroup
		defer streams.Wait()
		defer stop()
		locks := r.locks()
		for i, name := range []string{"a", "a", "b", "b"} {
			streams.Go(func() {
				for ctx.Err() == nil {
					_ = locks.Do(ctx, name, func(ctx context.Context) error {
						return fleet.Work(ctx, fleet.Job{Work: time.Duration(200+37*i) * time.Millisecond})
					})
				}
			})
		}
		r.serve(fleet.Server{Also: transferLocks, Parking: []core.ParkOption{core.WithWaitSlots(0)}})
		job := fleet.Job{Name: "transfer", Key: "a", Also: "b", Retries: 2}
		r.enqueue(job)
		r.ranOnce(job)
	})
}

func TestKilledWorkersAndDeletedTransfersStrandNothing(t *testing.T) {
	eachCluster(t, func(c cluster) {
		victim := c.spawn()
		first := fleet.Job{Name: "first", Key: "account:0", Also: "account:1", Work: -1, Retries: 2}
		c.enqueue(first)
		c.awaitEntry("start first")
		jobs := transfers(20)
		for i := range jobs {
			jobs[i].Key = fmt.Sprint("account:", i%2)
		}
		c.enqueue(jobs...)
		c.await(fleet.Parked, jobs...)
		for _, job := range jobs[:10] {
			expect.OK(c, c.system.Delete(c.Context(), job.Name))
		}
		victim.Kill()
		c.spawn()
		c.await(fleet.Done, jobs[10:]...)
		c.awaitNoLocks()
	})
}

func TestOrderedTransfersTakeNoLockBeforeTheyAreFirst(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Also: transferLocks}, func(o *orderedRig) {
		jobs := named("a", "b", "c")
		jobs[0].Also, jobs[1].Also = "x", "y"
		release := o.hold("x")
		o.add(jobs...)
		o.start()
		o.await(fleet.Parked, jobs...)
		if y := locktest.Inspect(o, o.locks(), "y"); y.Locked || y.Queued() {
			o.Errorf("the second job's further lock is %+v", y)
		}
		release()
		o.tookTurns(jobs...)
		o.started("a b c")
	})
}

func TestJobsWaitForTheirRateWithNoWorkerOrAttempt(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		const interval = 100 * time.Millisecond // under a faster rate, a job may pass a late one
		expect.OK(r, r.locks().Pause(r.Context(), "vendor", time.Hour))
		starts := make(chan time.Time, 21)
		r.serve(fleet.Server{Workers: 1, Lock: []core.Option{core.Shared(), core.WithRate(1, interval)}, Handle: func(context.Context, fleet.Job) error {
			starts <- time.Now()
			return nil
		}})
		jobs, other := fleet.Series("vendor", 20, 0), fleet.Job{Name: "other", Key: "other"}
		r.parkAll(jobs...)
		r.enqueue(other)
		r.ranOnce(other)
		<-starts
		lifted := time.Now()
		expect.OK(r, r.locks().Pause(r.Context(), "vendor", 0))
		r.ranOnce(jobs...)
		r.startedInOrder(append([]fleet.Job{other}, jobs...)...)
		for i := range jobs {
			if after := (<-starts).Sub(lifted); after < time.Duration(i)*interval {
				r.Errorf("job %d started after only %v", i, after)
			}
		}
	})
}

func TestAHandlerThatPausesItsLockKeepsItsPlaceAndItsAttempts(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		var refused atomic.Bool
		r.serve(fleet.Server{Workers: 1, Handle: func(context.Context, fleet.Job) error {
			if !refused.Swap(true) {
				return fmt.Errorf("429: %w", core.PauseFor("", time.Hour))
			}
			return nil
		}})
		release, jobs := r.hold("vendor"), fleet.Series("vendor", 3, 0)
		r.park(jobs...)
		release()
		r.awaitStart(jobs[0])
		r.await(fleet.Parked, jobs...)
		expect.OK(r, r.locks().Pause(r.Context(), "vendor", 0))
		r.ranOnce(jobs[1:]...)
		r.startedInOrder(jobs[0], jobs[0], jobs[1], jobs[2])
		if status := r.await(fleet.Done, jobs[0]); status.Spent != 0 {
			r.Errorf("the job ended as %+v", status)
		}
	})
}
