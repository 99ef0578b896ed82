package jobs

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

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
	return costOfTurns(b, system, lockRedis, lockRedis.Client(b), fleet.Series("hot", parked, work), releases)
}

// costOfTurns parks jobs behind a holder of all their names, lets go, and returns what
// each of the first turns costs the server of measured.
func costOfTurns(b *testing.B, system fleet.System, lockRedis *testserver.Redis, measured *redis.Client, jobs []fleet.Job, turns int) cost {
	names := make([]string, len(jobs))
	for i, job := range jobs {
		names[i] = job.Key
	}
	lease, err := harness.NewLocks(b, lockRedis.Client(b)).AcquireAll(b.Context(), names)
	harness.Check(b, err)
	harness.Check(b, system.Enqueue(b.Context(), jobs...))
	watch := newStopwatch()
	defer serve(b, system, lockRedis, qlock, watch)()
	for _, job := range jobs[len(jobs)-servers*workers:] {
		awaitParked(b, system, job)
	}

	harness.Check(b, measured.ConfigResetStat(b.Context()).Err())
	harness.Check(b, lease.Release(b.Context()))
	testserver.Eventually(b, "the lines to move", func() bool { return watch.count() >= turns })
	commands, micros := harness.RedisCommands(b, measured)
	n := float64(watch.count())
	return cost{commands / n, micros / n}
}

// BenchmarkWakesByNames compares what a turn costs asynq's Redis when 2,500 parked
// tasks have 50 names, and when they have one.
func BenchmarkWakesByNames(b *testing.B) {
	harness.Loop(b, func() harness.Figures {
		one, many := costOfWakes(b, 1), costOfWakes(b, 50)
		return harness.Figures{"commands/turn": many.commands, "commands-many/one": many.commands / one.commands, "µs-many/one": many.micros / one.micros}
	}).ReportMeans(b)
}

func costOfWakes(b *testing.B, names int) cost {
	const parked = 2_500
	system, addr := fleet.Asynq.Start(b)
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	return costOfTurns(b, system, testserver.StartRedis(b), rdb, spread(parked, names, time.Millisecond), parked/2)
}
