package recipes

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

// service is a server with the six policies.
type service struct {
	*testing.T
	locks *core.Client
	logs  *observer.ObservedLogs
	ran   chan string // the lock and the number of each job that starts
}

func newService(t *testing.T, server *testserver.Redis) service {
	sink, logs := observer.New(zap.WarnLevel)
	return service{t, locktest.Client(t, server.Client(t), core.WithLogger(zap.New(sink))), logs, make(chan string, 20)}
}

// work runs until it is cancelled for the first preview.
func (s service) work(ctx context.Context, n int) error {
	lease, _ := core.FromContext(ctx)
	run := fmt.Sprint(lease.Name(), " ", n)
	if s.ran <- run; run == "branch:7 1" {
		<-ctx.Done()
	}
	return ctx.Err()
}

// check has each kind run under its own lock. Jobs park, keep their order and replace each other, which
// all take a configured server.
func (s service) check(enqueue func(kind string, n int)) {
	wantRuns := func(lock string, numbers ...int) {
		s.Helper()
		for _, n := range numbers {
			expect.Equal(s, "the next run", testserver.Receive(s, s.ran), fmt.Sprint(lock, " ", n))
		}
	}
	for kind, lock := range map[string]string{"charge": "account:7", "entry": "ledger:7"} {
		lease := locktest.Hold(s, s.locks, lock)
		enqueue(kind, 1)
		testserver.Eventually(s, "a parked job", func() bool { return locktest.Inspect(s, s.locks, lock).Parked == 1 })
		enqueue(kind, 2)
		testserver.Eventually(s, "the second job to be seen", func() bool { return s.hasSeenTwo(lock) })
		expect.OK(s, lease.Release(s.Context()))
		wantRuns(lock, 1, 2)
	}
	for kind, lock := range map[string]string{"ping": "host:7", "sync": "repository:7", "reindex": "document:7"} {
		enqueue(kind, 1)
		wantRuns(lock, 1)
	}
	for n := 1; n <= 2; n++ {
		enqueue("preview", n)
		wantRuns("branch:7", n)
	}
	if s.logs.Len() != 0 {
		s.Errorf("logged %v", s.logs.All())
	}
}

// hasSeenTwo reports whether a second job is in the lock's line, or behind the first in its sequence.
func (s service) hasSeenTwo(lock string) bool {
	for sequence := range s.locks.Sequences(s.Context(), lock) {
		return sequence.Behind > 0
	}
	return locktest.Inspect(s, s.locks, lock).Parked == 2
}

func TestOneAsynqServerHasSixPolicies(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s, rdb, mux := newService(t, server), server.Client(t), asynq.NewServeMux()
	const payload = `{"id": 7, "n": %d}`
	for _, kind := range kinds {
		mux.HandleFunc(kind, func(ctx context.Context, task *asynq.Task) error {
			var n int
			_, _ = fmt.Sscanf(string(task.Payload()), payload, &n) // a 0 fails the test
			return s.work(ctx, n)
		})
	}
	workers := asynqWithPolicies(s.locks, rdb, mux, asynq.Config{Concurrency: 4, LogLevel: asynq.FatalLevel})
	expect.OK(t, workers.Start(mux))
	defer workers.Shutdown()
	s.check(func(kind string, n int) {
		_, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask(kind, fmt.Appendf(nil, payload, n)))
		expect.OK(t, err)
	})
}

var kinds = []string{"charge", "ping", "sync", "entry", "reindex", "preview"}

type anyKind struct {
	Type string `json:"-"`
	ID   int    `json:"id"`
	N    int    `json:"n"`
}

func (a anyKind) Kind() string { return a.Type }

func TestOneRiverClientHasSixPolicies(t *testing.T) {
	t.Parallel()
	_, url := fleet.River.Start(t)
	pool, err := pgxpool.New(t.Context(), url)
	expect.OK(t, err)
	t.Cleanup(pool.Close)
	s, workers := newService(t, testserver.StartRedis(t)), river.NewWorkers()
	for _, kind := range kinds {
		river.AddWorkerArgs(workers, anyKind{Type: kind}, river.WorkFunc(func(ctx context.Context, job *river.Job[anyKind]) error {
			return s.work(ctx, job.Args.N)
		}))
	}
	cfg := &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4}}, Logger: slog.New(slog.DiscardHandler),
	}
	client, err := riverWithPolicies(s.locks, riverpgxv5.New(pool), cfg)
	expect.OK(t, err)
	expect.OK(t, cfg.Middleware[3].(*riverlock.Middleware).CreateOrderIndexes(t.Context()))
	expect.OK(t, client.Start(context.Background()))
	defer func() { expect.OK(t, client.StopAndCancel(context.Background())) }()
	s.check(func(kind string, n int) {
		_, err := client.Insert(t.Context(), anyKind{kind, 7, n}, nil)
		expect.OK(t, err)
	})
}
