package jobs

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkReplace gives the longest of 20 times from a job's enqueue until the running one is cancelled,
// for either kind of producer. The running job has the only worker.
func BenchmarkReplace(b *testing.B) {
	const rounds, longestRun = 20, 400 * time.Millisecond
	eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
		system, _ := backend.Start(b)
		started, cancelled := make(chan struct{}, 1), make(chan time.Time, 1)
		stop, err := system.Serve(fleet.Server{
			Workers: 1, Locks: harness.NewLocks(b, testserver.StartRedis(b).Client(b)), Policy: core.PolicyReplace, MaxDelay: time.Hour,
			Handle: func(ctx context.Context, job fleet.Job) error {
				started <- struct{}{}
				err := fleet.Work(ctx, job)
				cancelled <- time.Now()
				return err
			},
		})
		harness.Check(b, err)
		defer stop()

		figures := harness.Figures{}
		for name, produce := range map[string]fleet.Producer{"middleware": orderedProducer(b, system, core.PolicyReplace), "plain": system.Enqueue} {
			jobs := fleet.Series(name, rounds+1, time.Hour)
			jobs[rounds].Work = 0
			for i, job := range jobs {
				time.Sleep(rand.N(longestRun))
				enqueued := time.Now()
				harness.Check(b, produce(b.Context(), job))
				if figure := fmt.Sprint(name, "-s"); i > 0 {
					figures[figure] = max(figures[figure], testserver.Receive(b, cancelled).Sub(enqueued).Seconds())
				}
				testserver.Receive(b, started)
			}
			testserver.Receive(b, cancelled)
		}
		return figures
	})
}
