package jobs

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkRescue gives the time from the expiry of a dead worker's lease until its job runs again,
// among 10,000 names that each have a job waiting.
func BenchmarkRescue(b *testing.B) {
	const names, liveness = 10_000, 10 * time.Second
	eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
		system, addr := backend.Start(b)
		lockRedis := testserver.StartRedis(b)
		jobs := spread(2*names, names, 0)
		for i := range names {
			jobs[i].Delay = time.Hour
		}
		holdUp(b, system, jobs, lockRedis).stop()
		doomed := fleet.Series("doomed", 2, 0)
		enqueueOrdered(b, system, core.PolicyOrdered, doomed)
		victim := testserver.StartChild(b, "hangs", string(backend), addr, lockRedis.Addr)
		victim.Line(b) // its job has just got its lock
		victim.Kill()
		expiry := time.Now().Add(liveness)

		watch := newStopwatch()
		defer serve(b, system, lockRedis, ordered, watch)()
		testserver.Eventually(b, "the job to run again", func() bool { return watch.count() > 0 })
		return harness.Figures{"s-after-expiry": time.Since(expiry).Seconds()}
	})
}

func TestMain(m *testing.M) {
	testserver.RunRole(testserver.Roles{"hangs": hangingWorker})
	m.Run()
}

// hangingWorker is a process that prints a line when an ordered job starts, and never ends it.
func hangingWorker(args []string) error {
	system, err := fleet.Backend(args[0]).Open(context.Background(), args[1])
	if err != nil {
		return err
	}
	locks, err := core.New(redis.NewClient(&redis.Options{Addr: args[2]}))
	if err != nil {
		return err
	}
	_, err = system.Serve(fleet.Server{
		Workers: workers, Locks: locks, Policy: core.PolicyOrdered, Delivered: func(fleet.Job) {},
		Handle: func(context.Context, fleet.Job) error {
			fmt.Println("started")
			select {}
		},
	})
	if err != nil {
		return err
	}
	select {}
}
