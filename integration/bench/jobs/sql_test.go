package jobs

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkSQLHotAccount is the hot account on River, with the locks in a PostgreSQL that
// has its default durability.
func BenchmarkSQLHotAccount(b *testing.B) {
	db := sqltest.Database{Kind: sqltest.Postgres, Addr: testserver.StartDurablePostgres(b).URL}
	harness.Check(b, db.Migrate(b.Context()))
	s := strategy{"qlock", func(_ context.Context, b *testing.B, _ *redis.Client, s *fleet.Server) { s.Locks = db.Client(b) }}
	harness.Loop(b, func() harness.Figures {
		return run(b, fleet.River, s, workload{hotAccounts(1, 200, work), spread(200, 100, work)})
	}).ReportMedians(b)
}
