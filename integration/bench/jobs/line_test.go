package jobs

import (
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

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
			average(b, func() metrics {
				short, long := costOfRelease(b, backend, 200), costOfRelease(b, backend, 10_000)
				return metrics{
					"commands/release":    long.commands,
					"script-µs/release":   long.micros,
					"commands-long/short": long.commands / short.commands,
					"µs-long/short":       long.micros / short.micros,
				}
			})
		})
	}
}

// cost is the commands that Redis ran, those in scripts too, and its time in scripts.
type cost struct{ commands, micros float64 }

func costOfRelease(b *testing.B, backend fleet.Backend, parked int) cost {
	system, _ := backend.Start(b)
	lockRedis := testserver.StartRedis(b)
	rdb := lockRedis.Client(b)
	lease, err := newLocks(b, rdb).Acquire(b.Context(), "hot")
	check(b, err)
	jobs := fleet.Series("hot", parked, work)
	check(b, system.Enqueue(b.Context(), jobs...))
	watch := newStopwatch()
	defer serve(b, system, lockRedis, qlock, watch)()
	for _, job := range jobs[parked-servers*workers:] {
		testserver.Eventually(b, "the line to fill", func() bool {
			status, err := system.Status(b.Context(), job.Name)
			check(b, err)
			return status.State == fleet.Parked
		})
	}

	check(b, rdb.ConfigResetStat(b.Context()).Err())
	check(b, lease.Release(b.Context()))
	testserver.Eventually(b, "the line to move", func() bool { return watch.count() >= releases })
	total, n := readCost(b, rdb), float64(watch.count())
	return cost{total.commands / n, total.micros / n}
}

func readCost(b *testing.B, rdb *redis.Client) (total cost) {
	info, err := rdb.InfoMap(b.Context(), "commandstats").Result()
	check(b, err)
	for command, stats := range info["Commandstats"] {
		for stat := range strings.SplitSeq(stats, ",") {
			name, text, _ := strings.Cut(stat, "=")
			value, err := strconv.ParseFloat(text, 64)
			check(b, err)
			switch {
			case name == "calls":
				total.commands += value
			case name == "usec" && strings.HasPrefix(command, "cmdstat_eval"):
				total.micros += value
			}
		}
	}
	return total
}
