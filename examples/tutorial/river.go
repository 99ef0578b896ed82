package tutorial

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/queuedlock/qlock/core"
	riverlock "github.com/queuedlock/qlock/middleware/river"
	"github.com/queuedlock/qlock/store/postgres"
)

func openLocks(ctx context.Context, pool *pgxpool.Pool) (*core.Client, error) {
	if err := postgres.Migrate(ctx, pool); err != nil {
		return nil, err
	}
	return core.Open(postgres.New(pool))
}

func newRiver(locks *core.Client, pool *pgxpool.Pool, ledger Ledger) (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[Charge]) error {
		return apply(ctx, ledger, job.Args)
	}))
	driver := riverpgxv5.New(pool)
	config := &river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
		Workers: workers,
	}

	mw := riverlock.New(locks, driver, riverlock.Args(Charge.LockName), riverlock.WithLock(core.WithTTL(time.Minute)))
	return river.NewClient(driver, mw.Configure(config))
}
