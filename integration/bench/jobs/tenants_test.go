package jobs

import (
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/integration/jobs/tenants"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func onEachStage(b *testing.B, name string, scenario func(tenants.Stage) harness.Figures) {
	for _, backend := range backends {
		b.Run(name+"/"+string(backend), func(b *testing.B) {
			harness.Loop(b, func() harness.Figures {
				system, _ := backend.Start(b)
				lockRedis := testserver.StartRedis(b)
				return scenario(tenants.Stage{TB: b, System: system, Locks: func() *core.Client { return harness.NewLocks(b, lockRedis.Client(b)) }})
			}).ReportMeans(b)
		})
	}
}

func figuresOf(burst tenants.Burst) harness.Figures {
	return harness.Figures{
		"deliveries": float64(burst.Deliveries), "wait-s": burst.Wait.Seconds(), "displacement": float64(burst.Displacement),
	}
}

// BenchmarkTenants gives the counts of the scenarios in package tenants.
func BenchmarkTenants(b *testing.B) {
	const drained = 3000
	count := func(name, unit string, scenario func(tenants.Stage) int) {
		onEachStage(b, name, func(s tenants.Stage) harness.Figures { return harness.Figures{unit: float64(scenario(s))} })
	}
	for _, n := range []int{20_000, 200_000} {
		onEachStage(b, fmt.Sprint("burst=", n), func(s tenants.Stage) harness.Figures { return figuresOf(s.BurstOfOneTenant(n, drained)) })
	}
	onEachStage(b, "burst-at-vendor", func(s tenants.Stage) harness.Figures { return figuresOf(s.BurstAtAVendor(10_000, drained)) })
	for _, inTurn := range []bool{false, true} {
		count(fmt.Sprint("full-workers/in-turn=", inTurn), "starts", func(s tenants.Stage) int { return s.FullWorkers(inTurn, 200) })
	}
	for _, plain := range []bool{false, true} {
		count(fmt.Sprint("ordered/plain-producer=", plain), "starts", func(s tenants.Stage) int { return s.FullWorkersInOrder(plain, 200) })
	}
	for _, vendor := range []string{"api", "vendor"} {
		count("shared-vendor="+vendor, "starts", func(s tenants.Stage) int { return s.SharedVendor(vendor, 100) })
	}
	count("gap", "idle-deliveries", func(s tenants.Stage) int { return s.GapWithoutWorkers(3000, 3000) })
	count("limit-above-workers", "idle-deliveries", tenants.Stage.LimitAboveTheWorkers)
	count("rate-above-workers", "idle-deliveries", tenants.Stage.RateAboveTheWorkers)
	count("plain-producer", "inversions", tenants.Stage.PlainProducer)
	onEachStage(b, "semaphore", func(s tenants.Stage) harness.Figures { return harness.Figures{"in-use": s.Semaphore()} })
}

// BenchmarkJobsBesideTheRelease gives the time that a workload takes, over that of the last release.
func BenchmarkJobsBesideTheRelease(b *testing.B) {
	builds := harness.BuildBoth(b, "testdata/workers/main.go")
	for _, c := range []struct {
		name          string
		rounds, limit int
		// The time runs until the jobs of the workload's others have ended.
		workload
	}{
		{"burst", 1, 3, workload{hotAccounts(1, 20_000, work), spread(50, 50, work)}},
		{"one-hot-account", 3, 1, workload{others: fleet.Series("other", 200, work)}},
		{"no-contention", 15, 1, workload{others: spread(5000, 5000, 0)}},
		{"no-contention-at-50ms", 3, 1, workload{others: spread(2000, 2000, 5*work/2)}},
	} {
		for _, backend := range backends {
			b.Run(c.name+"/"+string(backend), func(b *testing.B) {
				r := harness.Interleave(c.rounds, maps.Keys(builds), func(_ int, build string) harness.Figures {
					system, addr := backend.Start(b)
					harness.Check(b, system.Enqueue(b.Context(), slices.Concat(c.hot, c.others)...))
					output, err := exec.Command(builds[build], "-"+string(backend), addr, "-locks", testserver.StartRedis(b).Addr,
						"-limit", strconv.Itoa(c.limit), "-others", strconv.Itoa(len(c.others))).Output()
					harness.Check(b, err)
					seconds, err := strconv.ParseFloat(string(output), 64)
					harness.Check(b, err)
					return harness.Figures{"s": seconds}
				})
				b.ReportMetric(r["present"].Median("s"), "s")
				b.ReportMetric(r["present"].Median("s")/r["release"].Median("s"), "x-release")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}
