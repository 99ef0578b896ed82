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

// BenchmarkSQLIdleNames gives what the locks' database logs while 2,000 ordered names wait for jobs that are
// due in an hour. On PostgreSQL that includes River's own writes.
func BenchmarkSQLIdleNames(b *testing.B) {
	const names, span = 2000, 10 * time.Second
	for kind, logged := range map[sqltest.Kind]string{
		sqltest.Postgres: "SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint",
		sqltest.MariaDB:  "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'innodb_lsn_current'",
	} {
		b.Run(string(kind), func(b *testing.B) {
			db := kind.Start(b)
			system, _ := fleet.River.Start(b)
			jobs := spread(2*names, names, 0)
			for i := range names {
				jobs[i].Delay = time.Hour
			}
			enqueueOrdered(b, system, core.PolicyOrdered, jobs)
			observer, running := db.Client(b), 0
			for _, processes := range []int{2, 32} {
				for ; running < processes; running++ {
					stop, err := system.Serve(fleet.Server{Workers: workers, Locks: db.Client(b), Policy: core.PolicyOrdered, Handle: fleet.Work})
					harness.Check(b, err)
					defer stop()
				}
				for summaries := 0; summaries < names; time.Sleep(time.Second) {
					summaries = 0
					for range observer.Sequences(b.Context(), "") {
						summaries++
					}
				}
				time.Sleep(2 * span) // the last deferred jobs are still watched
				// One span can be far off: PostgreSQL analyses the tables that were just filled, and a write to
				// a full page makes InnoDB log much more.
				rates := make([]float64, 5)
				for i := range rates {
					before := db.Count(b, logged)
					time.Sleep(span)
					rates[i] = float64(db.Count(b, logged)-before) / span.Seconds() / 1000
				}
				b.ReportMetric(harness.Quantile(rates, 0.5), fmt.Sprint("KB/s-of-", processes))
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
