package riverlock_test

import (
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/queuedlock/qlock/core"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

func newClient(locks *core.Client, pool *pgxpool.Pool, workers *river.Workers) (*river.Client[pgx.Tx], error) {
	driver := riverpgxv5.New(pool)
	mw := riverlock.New(locks, driver, riverlock.ArgsField("account:", "account_id"),
		riverlock.WithLock(core.WithTTL(time.Minute)))

	return river.NewClient(driver, mw.Configure(&river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
		Workers: workers,
	}))
}

var _ = newClient // the manual quotes it
