package jobs

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func BenchmarkOrderedOneName(b *testing.B) {
	compare(b, workload{hot: hotAccounts(1, 200, work)}, ordered)
}

func BenchmarkOrderedLongJobs(b *testing.B) {
	compare(b, workload{hot: hotAccounts(1, 25, 200*time.Millisecond)}, ordered)
}

// BenchmarkOrderedOthers gives the time until the jobs behind a burst are done, over
// that with no lock at all.
func BenchmarkOrderedOthers(b *testing.B) {
	w := workload{hotAccounts(1, 200, work), spread(200, 100, work)}
	eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
		return harness.Figures{"x-no-lock": run(b, backend, ordered, w)["others/ideal"] / run(b, backend, unlocked, w)["others/ideal"]}
	})
}

// BenchmarkLatestBurst compares the time until the newest of 10,000 jobs of one name starts under
// PolicyLatest with the time that it takes to run as many, each under a name of its own.
func BenchmarkLatestBurst(b *testing.B) {
	const burst = 10_000
	eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
		measure := func(jobs, awaited []fleet.Job) float64 {
			system, _ := backend.Start(b)
			enqueueOrdered(b, system, core.PolicyLatest, jobs)
			watch := newStopwatch()
			defer serve(b, system, testserver.StartRedis(b), latest, watch)()
			for least := 0; watch.count() < len(awaited); least = watch.count() {
				testserver.Eventually(b, "a job to run", func() bool { return watch.count() > least })
			}
			return watch.last(awaited).Seconds()
		}
		one, separate := fleet.Series("hot", burst, 0), spread(burst, burst, 0)
		newest, all := measure(one, one[burst-1:]), measure(separate, separate)
		return harness.Figures{"newest-s": newest, "separate-s": all, "newest/separate": newest / all}
	})
}

func eachBackend(b *testing.B, measure func(*testing.B, fleet.Backend) harness.Figures) {
	for _, backend := range backends {
		b.Run(string(backend), func(b *testing.B) {
			harness.Loop(b, func() harness.Figures { return measure(b, backend) }).ReportMedians(b)
		})
	}
}

// orderedProducer's locks are closed, so it checks nothing.
func orderedProducer(b *testing.B, system fleet.System, policy core.Policy) fleet.Producer {
	locks := core.NewInMemory()
	harness.Check(b, locks.Close())
	produce, err := system.Ordered(b.Context(), fleet.Server{Locks: locks, Policy: policy})
	harness.Check(b, err)
	return produce
}

func enqueueOrdered(b *testing.B, system fleet.System, policy core.Policy, jobs []fleet.Job) {
	produce := orderedProducer(b, system, policy)
	for batch := range slices.Chunk(jobs, 5_000) {
		harness.Check(b, produce(b.Context(), batch...))
	}
}

// BenchmarkOrderedEnqueue compares single enqueues through the middleware with plain ones.
func BenchmarkOrderedEnqueue(b *testing.B) {
	const each = 100
	eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
		system, _ := backend.Start(b)
		produce := orderedProducer(b, system, core.PolicyOrdered)
		r := harness.Interleave(21, slices.Values([]string{"plain", "one name", "new names"}), func(round int, kind string) harness.Figures {
			jobs, enqueue := fleet.Series(fmt.Sprint(kind, round), each, 0), produce
			if kind == "plain" {
				enqueue = system.Enqueue
			}
			start := time.Now()
			for _, job := range jobs {
				if kind == "new names" {
					job.Key = job.Name
				}
				harness.Check(b, enqueue(b.Context(), job))
			}
			return harness.Figures{"µs": float64(time.Since(start).Microseconds()) / each}
		})
		plain := r["plain"].Median("µs")
		return harness.Figures{"plain-µs": plain, "x-one-name": r["one name"].Median("µs") / plain, "x-new-names": r["new names"].Median("µs") / plain}
	})
}

// BenchmarkOrderedLongSequence compares the time of a turn, for jobs that do nothing,
// with 100,000 waiting and with 1,000. On River a million finished rows lie beside
// the long sequence.
func BenchmarkOrderedLongSequence(b *testing.B) {
	eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
		short, long := costOfTurn(b, backend, 1_000, 0), costOfTurn(b, backend, 100_000, 1_000_000)
		return harness.Figures{"ms/turn": long, "long/short": long / short}
	})
}

func costOfTurn(b *testing.B, backend fleet.Backend, waiting, finished int) (millis float64) {
	const turns = 500
	system, addr := backend.Start(b)
	if backend == fleet.River {
		execute(b, addr, `INSERT INTO river_job (args, kind, max_attempts, state, finalized_at, metadata)
			SELECT '{}', 'job', 1, 'completed', now(), '{"qlock_success": 1}' FROM generate_series(1, $1)`, finished)
	}
	jobs := fleet.Series("hot", 1+waiting, 0)
	jobs[0].Delay = time.Hour
	watch := holdUp(b, system, jobs, testserver.StartRedis(b))
	if backend == fleet.River {
		execute(b, addr, "VACUUM ANALYZE river_job") // or autovacuum would run during the turns
	}
	harness.Check(b, system.Retry(b.Context(), jobs[0].Name))
	testserver.Eventually(b, "the sequence to move", func() bool { return watch.count() > turns })
	defer watch.stop()
	return float64((watch.last(jobs[:turns+1]) - watch.last(jobs[:1])).Microseconds()) / 1000 / turns
}

func execute(b *testing.B, url, sql string, args ...any) {
	conn, err := pgx.Connect(b.Context(), url)
	harness.Check(b, err)
	defer conn.Close(b.Context())
	_, err = conn.Exec(b.Context(), sql, args...)
	harness.Check(b, err)
}

// served is a stopwatch whose servers run until stop is called.
type served struct {
	*stopwatch
	stop func()
}

// holdUp enqueues and serves jobs, and waits until the last of them is deferred.
func holdUp(b *testing.B, system fleet.System, jobs []fleet.Job, lockRedis *testserver.Redis) served {
	enqueueOrdered(b, system, core.PolicyOrdered, jobs)
	watch := newStopwatch()
	stop := serve(b, system, lockRedis, ordered, watch)
	for i := len(jobs) / 2; i < len(jobs); i += len(jobs) / 20 {
		awaitParked(b, system, jobs[i])
	}
	awaitParked(b, system, jobs[len(jobs)-1])
	return served{watch, stop}
}

func awaitParked(b *testing.B, system fleet.System, job fleet.Job) {
	testserver.Eventually(b, job.Name+" to be parked", func() bool {
		status, err := system.Status(b.Context(), job.Name)
		harness.Check(b, err)
		return status.State == fleet.Parked
	})
}

// BenchmarkOrderedIdleNames gives what two servers cost the stores while 10,000 names
// each have a job that waits for a first one, which is due in an hour.
func BenchmarkOrderedIdleNames(b *testing.B) {
	const names, span = 10_000, 10 * time.Second
	eachBackend(b, func(b *testing.B, backend fleet.Backend) harness.Figures {
		system, addr := backend.Start(b)
		lockRedis := testserver.StartRedis(b)
		jobs := spread(2*names, names, 0)
		for i := range names {
			jobs[i].Delay = time.Hour
		}
		defer holdUp(b, system, jobs, lockRedis).stop()
		// The last deferred jobs are watched for 5 s, and an idle PostgreSQL session reports its time up to 10 s late.
		time.Sleep(16 * time.Second)

		stores := map[string]*redis.Client{"locks": lockRedis.Client(b)}
		busy := func() float64 { return postgresBusy(b, addr) }
		if backend == fleet.Asynq {
			stores["jobs"] = redis.NewClient(&redis.Options{Addr: addr})
			defer stores["jobs"].Close()
			busy = func() float64 { return harness.RedisCPU(b, stores["jobs"]) / 1000 }
		}
		for _, rdb := range stores {
			harness.Check(b, rdb.ConfigResetStat(b.Context()).Err())
		}
		before := busy()
		time.Sleep(span)
		f := harness.Figures{"jobs-busy-ms/s": (busy() - before) / span.Seconds()}
		for name, rdb := range stores {
			commands, _ := harness.RedisCommands(b, rdb)
			f[name+"-commands/s"] = commands / span.Seconds()
		}
		return f
	})
}

// postgresBusy returns the milliseconds that the database has spent on statements.
func postgresBusy(b *testing.B, url string) (millis float64) {
	conn, err := pgx.Connect(b.Context(), url)
	harness.Check(b, err)
	defer conn.Close(context.Background())
	harness.Check(b, conn.QueryRow(b.Context(), "SELECT active_time FROM pg_stat_database WHERE datname = current_database()").Scan(&millis))
	return millis
}
