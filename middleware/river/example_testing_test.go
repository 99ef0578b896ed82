package riverlock_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertest"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

// The manual quotes this file.

type TransferWorker struct {
	river.WorkerDefaults[TransferArgs]

	pool *pgxpool.Pool
}

func (w *TransferWorker) Work(ctx context.Context, job *river.Job[TransferArgs]) error {
	return pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO entries (account) VALUES ($1)", job.Args.AccountID); err != nil {
			return err
		}
		_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
		return err
	})
}

func TestTheManualsWorkerCommitsItsWorkWithItsJob(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	pool := must(pgxpool.New(ctx, testserver.PostgresDatabase(t)))
	defer pool.Close()
	driver := riverpgxv5.New(pool)
	must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
	must(pool.Exec(ctx, "CREATE TABLE entries (account bigint)"))
	locks := core.NewInMemory()
	defer locks.Close()
	mw := riverlock.New(locks, driver, riverlock.Args(TransferArgs.LockName), riverlock.WithPolicy(core.PolicyOrdered))
	workers := river.NewWorkers()
	river.AddWorker(workers, &TransferWorker{pool: pool})
	client := must(river.NewClient(driver, mw.Configure(&river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 2}},
	})))
	must(client.InsertMany(ctx, []river.InsertManyParams{{Args: TransferArgs{7}}, {Args: TransferArgs{7}}}))
	if err := client.Start(ctx); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = client.Stop(ctx) }()
	testserver.Eventually(t, "two entries", func() bool {
		var entries, completed int
		const count = "SELECT (SELECT count(*) FROM entries), (SELECT count(*) FROM river_job WHERE state = 'completed')"
		if err := pool.QueryRow(ctx, count).Scan(&entries, &completed); err != nil || entries != completed {
			t.Fatalf("%d entries for %d completed jobs: %v", entries, completed, err)
		}
		return entries == 2
	})
}

func testTransfer(t *testing.T, driver *riverpgxv5.Driver, tx pgx.Tx, worker river.Worker[TransferArgs]) {
	locks := core.NewInMemory()
	defer locks.Close()
	mw := riverlock.New(locks, driver, riverlock.Args(TransferArgs.LockName), riverlock.WithPolicy(core.PolicyOrdered))

	tester := rivertest.NewWorker(t, driver, mw.Configure(&river.Config{}), worker)
	result, err := tester.Work(t.Context(), t, tx, TransferArgs{AccountID: 7}, nil)
	if err != nil || result.EventKind != river.EventKindJobCompleted {
		t.Fatalf("the job ended as %+v, %v", result, err)
	}
}

var _ = testTransfer // TestRivertestRunsAnOrderedJobUnderItsLock does the same
