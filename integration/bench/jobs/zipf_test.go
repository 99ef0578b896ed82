package jobs

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkZipf has 300 jobs a second arrive for 1,000 accounts, of which the busiest
// gets more than it can do. It gives the time from a job's enqueue to its end.
func BenchmarkZipf(b *testing.B) {
	for _, s := range []strategy{qlock, blocking, unlocked} {
		b.Run(s.name, func(b *testing.B) {
			eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures { return zipf(b, backend, s) })
		})
	}
}

func zipf(b *testing.B, backend fleet.Backend, s strategy) harness.Figures {
	const rate, length, quietFrom = 300, 8 * time.Second, 10
	system, _ := backend.Start(b)
	watch := newStopwatch()
	defer serve(b, system, testserver.StartRedis(b), s, watch)()
	accounts := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.15, 1, 999)
	enqueued, quiet := map[string]time.Time{}, map[string]bool{}
	for start := time.Now(); time.Since(start) < length; time.Sleep(5 * time.Millisecond) {
		var jobs []fleet.Job
		for len(enqueued) < int(time.Since(start).Seconds()*rate) {
			account := accounts.Uint64()
			job := fleet.Job{Name: fmt.Sprint(len(enqueued)), Key: fmt.Sprint(account), Work: work, Retries: 2}
			jobs, enqueued[job.Name], quiet[job.Name] = append(jobs, job), time.Now(), account >= quietFrom
		}
		if len(jobs) > 0 {
			harness.Check(b, system.Enqueue(b.Context(), jobs...))
		}
	}
	testserver.Eventually(b, "the run to end", func() bool { return watch.count() == len(enqueued) })
	latencies := map[bool][]float64{}
	for name, at := range enqueued {
		latencies[quiet[name]] = append(latencies[quiet[name]], watch.ended[name].Sub(at).Seconds())
	}
	return harness.Figures{
		"quiet-p50-s": harness.Quantile(latencies[true], 0.5), "quiet-p99-s": harness.Quantile(latencies[true], 0.99), "busy-most-s": harness.Quantile(latencies[false], 1),
	}
}
