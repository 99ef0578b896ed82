package dedupe_test

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/store/postgres"
)

func openReports(locks *core.Client, pool *pgxpool.Pool) *dedupe.Cache[Report] {
	return dedupe.Open[Report](locks, postgres.New(pool), "reports", dedupe.WithTTL(time.Minute))
}

func ExampleOpen() {
	var (
		locks *core.Client  // from core.Open or core.New
		pool  *pgxpool.Pool // after postgres.Migrate
	)
	_, _ = monthlyReport(context.Background(), openReports(locks, pool), "May")
}
