package jobs

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkRate gives the rate at which a backlog starts, over the one allowed, by how many
// starts the fullest second exceeds the rate and its burst of one, and the shortest time that
// one start more than the rate has taken.
func BenchmarkRate(b *testing.B) {
	for _, rate := range []int{1, 10, 200} {
		for _, kind := range []string{"shared", "mutex"} {
			opts, n := []core.Option{core.WithRate(rate, time.Second)}, 1+4*rate
			if kind == "shared" {
				opts = append(opts, core.Shared())
			}
			b.Run(fmt.Sprintf("%s/rate=%d", kind, rate), func(b *testing.B) {
				b.Run("Do", func(b *testing.B) {
					harness.Loop(b, func() harness.Figures { return rateFigures(callersAtRate(b, n, opts), rate) }).ReportMedians(b)
				})
				eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
					return rateFigures(jobsAtRate(b, backend, n, opts), rate)
				})
			})
		}
	}
}

// backlogged returns once n requests wait for the paused lock "vendor", and lifts the pause.
func backlogged(b *testing.B, rdb *redis.Client, n int, fill func()) {
	locks := harness.NewLocks(b, rdb)
	harness.Check(b, locks.Pause(b.Context(), "vendor", time.Hour))
	fill()
	testserver.Eventually(b, "the backlog", func() bool {
		info, err := locks.Inspect(b.Context(), "vendor")
		return err == nil && (info.Waiting == n || info.Parked == n)
	})
	time.Sleep(time.Second / 2) // until River has stored the last snoozes
	harness.Check(b, locks.Pause(b.Context(), "vendor", 0))
}

func callersAtRate(b *testing.B, n int, opts []core.Option) []time.Time {
	rdb, starts := testserver.StartRedis(b).Client(b), make([]time.Time, n)
	clients, wait := []*core.Client{harness.NewLocks(b, rdb), harness.NewLocks(b, rdb)}, func() {}
	backlogged(b, rdb, n, func() {
		wait = harness.Spawn(n, func(i int) {
			if err := clients[i%2].Do(b.Context(), "vendor", func(context.Context) error { starts[i] = time.Now(); return nil }, opts...); err != nil {
				b.Error(err)
			}
		})
	})
	wait()
	return starts
}

func jobsAtRate(b *testing.B, backend fleet.Backend, n int, opts []core.Option) (starts []time.Time) {
	system, _ := backend.Start(b)
	lockRedis, watch := testserver.StartRedis(b), newStopwatch()
	defer serve(b, system, lockRedis, strategy{apply: func(_ context.Context, b *testing.B, rdb *redis.Client, s *fleet.Server) {
		s.Locks, s.Lock = harness.NewLocks(b, rdb), opts
	}}, watch)()
	backlogged(b, lockRedis.Client(b), n, func() { harness.Check(b, system.Enqueue(b.Context(), fleet.Series("vendor", n, 0)...)) })
	testserver.Eventually(b, "the run to end", func() bool { return watch.count() == n })
	return slices.Collect(maps.Values(watch.ended))
}

func rateFigures(starts []time.Time, rate int) harness.Figures {
	slices.SortFunc(starts, time.Time.Compare)
	fullest, shortest := 0, time.Hour
	for i, from := range starts {
		n, _ := slices.BinarySearchFunc(starts[i:], from.Add(time.Second), time.Time.Compare)
		fullest = max(fullest, n)
		if i >= rate {
			shortest = min(shortest, from.Sub(starts[i-rate]))
		}
	}
	achieved := float64(len(starts)-1) / starts[len(starts)-1].Sub(starts[0]).Seconds()
	return harness.Figures{
		"x-allowed": achieved / float64(rate), "fullest-second-over": float64(max(fullest-rate-1, 0)), "shortest-s": shortest.Seconds(),
	}
}
