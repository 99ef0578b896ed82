package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/integration/jobs/tenants"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func (r *rig) stage() tenants.Stage {
	return tenants.Stage{
		TB: r, System: r.system, Locks: func() *core.Client { return r.locks() },
		// How many jobs start during a look-ahead depends on the machine, and so is left to the benchmarks.
		BeforeLatecomers: func(last fleet.Job) { r.await(fleet.Parked, last) },
	}
}

func (r *rig) atMost(what string, got, most int) {
	r.Helper()
	if got > most {
		r.Errorf("%s: %d, want at most %d", what, got, most)
	}
}

// Each page lets every worker have a delivery, so a tenth of so small a burst would be too few.
const burstSize, mostDeliveries, mostDisplacement = 1200, 400, 40

// alone runs a scenario beside no other, with the locks in a SQL store or else in Redis. A burst takes all
// the CPU that it can get, and would make the jobs of others miss their graces.
func alone(t *testing.T, backend fleet.Backend, store sqltest.Kind, scenario func(*rig)) {
	t.Run(string(backend)+"/locks in "+cmp.Or(string(store), "redis"), func(t *testing.T) {
		r := newRig(t, backend, testserver.StartRedis(t))
		if store != "" {
			r.lockDB = store.Start(t)
		}
		scenario(r)
	})
}

// burstStage has a grace that outlasts a page. Under the race detector on a busy machine, a page can occupy
// SQLite's only connection for seconds, and jobs that miss their grace lose their order.
func (r *rig) burstStage(opts ...core.Option) tenants.Stage {
	stage := r.stage()
	stage.Server = func(s *fleet.Server) {
		s.Lock, s.Parking = slices.Concat(s.Lock, opts), []core.ParkOption{core.WithGrace(20 * time.Second)}
	}
	return stage
}

func (r *rig) wantFair(burst tenants.Burst) {
	r.Helper()
	r.atMost("deliveries before the small tenants", burst.Deliveries, mostDeliveries)
	r.atMost("places by which a job moved", burst.Displacement, mostDisplacement)
}

func TestTenantsBehindABurstDoNotWaitForItsDeliveries(t *testing.T) {
	scenario := func(r *rig) { r.wantFair(r.burstStage().BurstOfOneTenant(burstSize, 60)) }
	for _, backend := range allBackends {
		alone(t, backend, "", scenario)
	}
	for _, store := range sqltest.Databases {
		alone(t, fleet.Asynq, store, scenario)
	}
}

func TestTenantsBehindABurstAtAVendorDoNotWaitForItsDeliveries(t *testing.T) {
	for _, backend := range servers {
		alone(t, backend, "", func(r *rig) {
			stage := r.burstStage(core.WithWait(time.Hour), core.WithPriority(5))
			stage.Job = func(job *fleet.Job) { job.Retries = 0 }
			r.wantFair(stage.BurstAtAVendor(burstSize, 60))
		})
	}
}

func TestASmallTenantStartsSoonWhileBigOnesFillTheWorkers(t *testing.T) {
	for name, inTurn := range map[string]bool{"one after another": false, "in turn": true} {
		t.Run(name, func(t *testing.T) {
			eachOnRedis(t, servers, func(r *rig) { r.atMost("starts before it", r.stage().FullWorkers(inTurn, 80), 60) })
		})
	}
}

func TestANewOrderedNameStartsSoonAmongMoreNamesThanWorkers(t *testing.T) {
	for name, plain := range map[string]bool{"through the middleware": false, "from a plain producer": true} {
		t.Run(name, func(t *testing.T) {
			eachOnRedis(t, servers, func(r *rig) { r.atMost("starts before it", r.stage().FullWorkersInOrder(plain, 80), 60) })
		})
	}
}

func TestTenantsTakeTurnsAtAVendor(t *testing.T) {
	for _, vendor := range []string{"api", "vendor"} {
		t.Run(vendor, func(t *testing.T) {
			eachOnRedis(t, servers, func(r *rig) { r.atMost("starts before the small ones", r.stage().SharedVendor(vendor, 20), 40) })
		})
	}
}

// More of its jobs are woken than there are workers, and they come in any order. Last attempts cannot wait for each other.
func TestABurstThatItsLockHardlySlowsCostsFewDeliveries(t *testing.T) {
	for name, test := range map[string]struct {
		scenario func(tenants.Stage) int
		most     int
	}{"limit": {tenants.Stage.LimitAboveTheWorkers, 500}, "rate": {tenants.Stage.RateAboveTheWorkers, 1500}} {
		t.Run(name, func(t *testing.T) {
			eachOnRedis(t, servers, func(r *rig) {
				stage := r.stage()
				stage.Job = func(job *fleet.Job) { job.Retries = 0 }
				r.atMost("deliveries that ran nothing", test.scenario(stage), test.most)
			})
		})
	}
}

func TestAGapWithoutWorkersCostsFewDeliveries(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) { r.atMost("deliveries that ran nothing", r.stage().GapWithoutWorkers(600, 100), 200) })
}

func TestAGapWithoutWorkersCostsFewDeliveriesOfJobsWithAWaitLimit(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		stage := r.stage()
		stage.Server = func(s *fleet.Server) { s.Lock = []core.Option{core.WithWait(time.Hour)} }
		r.atMost("deliveries that ran nothing", stage.GapWithoutWorkers(600, 100), 200)
	})
}

func TestAJobOfATypeThatNoWorkerHasSeenKeepsItsPlaceInABurst(t *testing.T) {
	for name, policy := range map[string]core.Policy{"waiting": core.PolicyWait, "ordered": core.PolicyOrdered} {
		t.Run(name, func(t *testing.T) {
			eachOnRedis(t, servers, func(r *rig) {
				const own = 40
				jobs := fleet.Series("a", 100, 0)
				jobs[own].Other = true
				r.enqueue(jobs...)
				r.serve(fleet.Server{Policy: policy})
				r.awaitStart(jobs[own])
				r.atMost("its position", slices.Index(r.Started(), jobs[own].Name), own+10)
			})
		})
	}
}

func TestAWaitLimitDoesNotRunWhileAJobCouldAsWellBeInItsQueue(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		const work = 150 * time.Millisecond
		a := fleet.Series("a", 130, work)
		jobs, late := slices.Concat(a[:120], fleet.Series("b", 120, work)), a[120:]
		r.enqueue(jobs...)
		r.serve(fleet.Server{Workers: 3, Lock: []core.Option{core.WithLimit(3), core.WithWait(2 * time.Second)}})
		r.awaitStart(a[15])
		r.enqueue(late...)
		r.ranOnce(slices.Concat(jobs, late)...)
	})
}

func TestAShortWaitLimitDoesNotRunOutInAWorkerBehindSuchABacklog(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs := slices.Concat(fleet.Series("a", 40, 150*time.Millisecond), fleet.Series("b", 40, 150*time.Millisecond))
		r.enqueue(jobs...)
		r.serve(fleet.Server{Workers: 3, Lock: []core.Option{core.WithLimit(3), core.WithWait(time.Millisecond)}})
		r.ranOnce(jobs...)
	})
}

func TestAWaitLimitDoesNotRunOutOnALockThatIsOftenFree(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		var jobs []fleet.Job
		for i := range 160 {
			jobs = append(jobs, fleet.Job{Name: fmt.Sprint(i), Key: fmt.Sprint(i % 4), Work: 150 * time.Millisecond})
		}
		r.enqueue(jobs...)
		r.serve(fleet.Server{Workers: 3, Lock: []core.Option{core.WithLimit(3), core.WithRate(12, time.Second), core.WithWait(time.Second)}})
		r.ranOnce(jobs...)
	})
}

func TestAWaitLimitDoesNotRunOutBehindABacklogThatHasNone(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		a := fleet.Series("a", 120, 150*time.Millisecond)
		jobs, late := slices.Concat(a[:110], fleet.Series("b", 10, 0)), a[110:]
		for i := range late {
			late[i].Data = "limited"
		}
		r.enqueue(jobs...)
		r.serve(fleet.Server{Workers: 3, Lock: []core.Option{core.WithLimit(10)}, LockFunc: func(job fleet.Job) []core.Option {
			return map[string][]core.Option{"limited": {core.WithWait(time.Second)}}[job.Data]
		}})
		for i, job := range late {
			r.awaitStart(a[20+3*i])
			r.enqueue(job)
		}
		r.ranOnce(slices.Concat(jobs, late)...)
	})
}

func withoutRetries(jobs []fleet.Job) []fleet.Job {
	for i := range jobs {
		jobs[i].Retries = 0
	}
	return jobs
}

func (r *rig) awaitNoneParked(name string) {
	r.Helper()
	locks := r.locks()
	testserver.Eventually(r, "an empty line", func() bool { return locktest.Inspect(r, locks, name).Parked == 0 })
}

func TestTheWaitLimitsOfSuchABacklogRunOutOnceItsLockIsInTheWay(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs := withoutRetries(slices.Concat(fleet.Series("a", 200, 100*time.Millisecond), fleet.Series("b", 15, 100*time.Millisecond)))
		r.enqueue(jobs...)
		r.serve(fleet.Server{Workers: 3, Lock: []core.Option{core.WithLimit(3), core.WithWait(time.Second)}})
		r.await(fleet.Parked, jobs[199])
		expect.OK(r, r.locks().Pause(r.Context(), "a", time.Hour))
		r.awaitNoneParked("a")
	})
}

func TestShortPausesFailNoJobOfSuchABacklog(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs := withoutRetries(slices.Concat(fleet.Series("a", 100, 400*time.Millisecond), fleet.Series("b", 10, 0)))
		r.enqueue(jobs...)
		r.serve(fleet.Server{Workers: 3, Lock: []core.Option{core.WithLimit(3), core.WithWait(4 * time.Second)}})
		for _, job := range []fleet.Job{jobs[10], jobs[70]} {
			r.awaitStart(job)
			expect.OK(r, r.locks().Pause(r.Context(), "a", 1500*time.Millisecond))
		}
		r.ranOnce(jobs...)
	})
}

func TestTheWaitLimitsOfABacklogRunOutAtAPausedVendor(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs := withoutRetries(slices.Concat(fleet.Series("a", 80, 100*time.Millisecond), fleet.Series("b", 15, 100*time.Millisecond)))
		r.enqueue(jobs...)
		vendor := fleet.Also{Key: func(fleet.Job) string { return "vendor" }, Lock: []core.Option{core.WithLimit(10)}}
		r.serve(fleet.Server{Workers: 3, Lock: []core.Option{core.WithLimit(3), core.WithWait(2 * time.Second)}, Also: []fleet.Also{vendor}})
		r.await(fleet.Parked, jobs[79])
		expect.OK(r, r.locks().Pause(r.Context(), "vendor", time.Hour))
		r.awaitNoneParked("vendor")
	})
}

func TestTheWaitLimitsOfABacklogRunOutWhileItsLockIsNeverFree(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs := withoutRetries(fleet.Series("a", 100, 3*time.Second))
		r.enqueue(jobs...)
		r.serve(fleet.Server{Lock: []core.Option{core.WithWait(7 * time.Second)}})
		r.await(fleet.Parked, jobs[99])
		r.awaitNoneParked("a")
		r.atMost("jobs that ran", len(r.Started()), 50)
	})
}

func TestABurstThatOverflowsItsLineHoldsUpNobody(t *testing.T) {
	alone(t, fleet.Asynq, "", func(r *rig) {
		stage := r.burstStage(core.WithMaxWaiters(50))
		r.atMost("deliveries before the small tenants", stage.BurstOfOneTenant(burstSize, 1).Deliveries, mostDeliveries)
	})
}

func TestALoneTenantsBacklogDoesNotHoldUpItsUrgentJob(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs, urgent := fleet.Series("a", 100, 100*time.Millisecond), fleet.Job{Name: "urgent", Key: "a", Queue: "urgent"}
		r.enqueue(jobs...)
		r.serve(fleet.Server{
			Workers: 2, Queues: []string{"urgent"}, Weights: map[string]int{"urgent": 1000}, Lock: []core.Option{core.WithLimit(5)},
		})
		r.awaitStart(jobs[20])
		r.enqueue(urgent)
		r.awaitStart(urgent)
		r.atMost("its position", slices.Index(r.Started(), urgent.Name), 60)
	})
}
