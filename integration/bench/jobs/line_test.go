package jobs

import (
	"testing"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// releases is how many are measured, at the head of either line.
const releases = 150

// BenchmarkLineOf10000 compares the work of the locks' Redis for each release,
// with 10,000 jobs parked and with 200. Both ratios should be near 1.
func BenchmarkLineOf10000(b *testing.B) {
	for _, backend := range backends {
		b.Run(string(backend), func(b *testing.B) {
			harness.Loop(b, func() harness.Figures {
				short, long := costOfRelease(b, backend, 200), costOfRelease(b, backend, 10_000)
				return harness.Figures{
					"commands/release":    long.commands,
					"script-µs/release":   long.micros,
					"commands-long/short": long.commands / short.commands,
					"µs-long/short":       long.micros / short.micros,
				}
			}).ReportMeans(b)
		})
	}
}

// cost is the commands that Redis ran, those in scripts too, and its time in scripts.
type cost struct{ commands, micros float64 }

func costOfRelease(b *testing.B, backend fleet.Backend, parked int) cost {
	system, _ := backend.Start(b)
	lockRedis := testserver.StartRedis(b)
	rdb := lockRedis.Client(b)
	lease, err := harness.NewLocks(b, rdb).Acquire(b.Context(), "hot")
	harness.Check(b, err)
	jobs := fleet.Series("hot", parked, work)
	harness.Check(b, system.Enqueue(b.Context(), jobs...))
	watch := newStopwatch()
	defer serve(b, system, lockRedis, qlock, watch)()
	for _, job := range jobs[parked-servers*workers:] {
		awaitParked(b, system, job)
	}

	harness.Check(b, rdb.ConfigResetStat(b.Context()).Err())
	harness.Check(b, lease.Release(b.Context()))
	testserver.Eventually(b, "the line to move", func() bool { return watch.count() >= releases })
	commands, micros := harness.RedisCommands(b, rdb)
	n := float64(watch.count())
	return cost{commands / n, micros / n}
}
