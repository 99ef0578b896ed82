package engine

import (
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"cirello.io/pglock"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq" // pglock's driver

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// onEachDatabase runs a workload on databases with their default durability.
func onEachDatabase(b *testing.B, run func(*testing.B, sqltest.Database)) {
	for _, kind := range sqltest.Databases {
		b.Run(string(kind), func(b *testing.B) {
			if kind != sqltest.Postgres {
				run(b, kind.Start(b))
				return
			}
			db := sqltest.Database{Kind: kind, Addr: testserver.StartDurablePostgres(b).URL}
			harness.Check(b, db.Migrate(b.Context()))
			run(b, db)
		})
	}
}

func qlockOn(db sqltest.Database) library {
	return library{"qlock", func(s *session, _ string) lockFunc {
		locks := db.Client(s)
		return func(ctx context.Context, name string) (func(context.Context) error, error) {
			lease, err := locks.Acquire(ctx, name)
			return lease.Release, err
		}
	}}
}

// postgresPeers have a connection for each caller.
var postgresPeers = []library{
	{"pglock", func(s *session, url string) lockFunc {
		db, err := sql.Open("postgres", url)
		harness.Check(s, err)
		s.Cleanup(func() { _ = db.Close() })
		db.SetMaxIdleConns(64)
		locks, err := pglock.New(db)
		harness.Check(s, err)
		harness.Check(s, locks.TryCreateTable())
		_, err = db.Exec("DELETE FROM locks") // one that a round has left would be waited for
		harness.Check(s, err)
		return func(ctx context.Context, name string) (func(context.Context) error, error) {
			lock, err := locks.AcquireContext(ctx, name)
			return func(ctx context.Context) error { return locks.ReleaseContext(ctx, lock) }, err
		}
	}},
	{"advisory lock", func(s *session, url string) lockFunc {
		pool, err := pgxpool.New(s.Context(), url+"&pool_max_conns=64")
		harness.Check(s, err)
		s.Cleanup(pool.Close)
		return func(ctx context.Context, name string) (func(context.Context) error, error) {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return nil, err
			}
			key := int64(crc32.ChecksumIEEE([]byte(name)))
			if _, err = conn.Exec(ctx, "SELECT pg_advisory_lock($1)", key); err != nil {
				conn.Release()
			}
			return func(ctx context.Context) error {
				defer conn.Release()
				_, err := conn.Exec(ctx, "SELECT pg_advisory_unlock($1)", key)
				return err
			}, err
		}
	}},
}

func BenchmarkSQLUncontended(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db sqltest.Database) {
		libs, srv := []library{qlockOn(db)}, server{addr: db.Addr}
		if db.Kind == sqltest.Postgres {
			libs = append(libs, postgresPeers...)
		}
		for _, goroutines := range []int{1, 64} {
			b.Run(fmt.Sprint("goroutines=", goroutines), func(b *testing.B) {
				r := compare(b, srv, libs, 3, func(s *session, lib library) harness.Figures {
					f := uncontended(s, srv, s.clients(lib, srv, 1)[0], goroutines, time.Second)
					return harness.Figures{pairsPerSecond: f[pairsPerSecond], "stalls": f["stalls"]}
				})
				if len(libs) > 1 {
					b.ReportMetric(r.median("qlock", pairsPerSecond)/r.median("pglock", pairsPerSecond), "x-pglock")
				}
			})
		}
	})
}

// bareCommit is the median time to update one row, in milliseconds.
func bareCommit(b *testing.B, d sqltest.Database) float64 {
	d.Exec(b, "CREATE TABLE counter (n int)", "INSERT INTO counter VALUES (0)")
	db, times := d.DB(b), make([]float64, 300)
	for i := range times {
		start := time.Now()
		_, err := db.Exec("UPDATE counter SET n = n + 1")
		harness.Check(b, err)
		times[i] = millis(time.Since(start))
	}
	return harness.Quantile(times, 0.5)
}

// 32 goroutines on 4 clients take turns on one name, and hold it for 1 ms.
func BenchmarkSQLContended(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db sqltest.Database) {
		commit, srv := bareCommit(b, db), server{addr: db.Addr}
		r := compare(b, srv, []library{qlockOn(db)}, 1, func(s *session, lib library) harness.Figures {
			return contended(s, s.clients(lib, srv, 4), 32, time.Millisecond, 5*time.Second)
		})
		b.ReportMetric(commit, "commit-ms")
		b.ReportMetric(r.median("qlock", "hand-off p50 ms")/commit, "hand-off/commit")
	})
}

// One client on a pool of 4 has 1,000 leases and 1,000 waiters for over a liveness timeout.
func BenchmarkSQLSmallPool(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db sqltest.Database) {
		const n = 1000
		locks, leases := db.Client(b), make([]*core.Lease, n)
		harness.Together(n, func(i int) { leases[i], _ = locks.Acquire(b.Context(), strconv.Itoa(i)) })
		var served, lost atomic.Int64
		wait := harness.Spawn(n, func(int) {
			if locks.Do(b.Context(), "0", func(context.Context) error { return nil }) == nil {
				served.Add(1)
			}
		})
		time.Sleep(12 * time.Second)
		start := time.Now()
		harness.Together(n, func(i int) {
			if leases[i] == nil || leases[i].Release(b.Context()) != nil {
				lost.Add(1)
			}
		})
		wait()
		b.ReportMetric(float64(lost.Load()), "lost")
		b.ReportMetric(float64(served.Load()), "served")
		b.ReportMetric(time.Since(start).Seconds(), "drain-s")
	})
}

func BenchmarkSQLLongLine(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db sqltest.Database) {
		r := compare(b, server{}, sizes(1_000, 100_000), 1, func(s *session, lib library) harness.Figures {
			return longLine(s, lib.size(), 200, func(opts ...core.ClientOption) *core.Client { return db.Client(s, opts...) })
		})
		for _, op := range []string{"acquire", "cancel", "release"} {
			b.ReportMetric(r.median("100000", op+" µs")/r.median("1000", op+" µs"), "x-"+op)
		}
	})
}

// For ten minutes, ten callers take a new name or one of five, by turns, every 50 ms. The three
// databases run side by side.
func BenchmarkSQLChurn(b *testing.B) {
	sizes := map[sqltest.Kind]string{
		sqltest.Postgres: "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname LIKE 'qlock\\_%' AND relkind = 'r'",
		sqltest.MariaDB:  "SELECT sum(file_size) FROM information_schema.innodb_sys_tablespaces WHERE name LIKE concat(database(), '/%')",
		sqltest.SQLite:   "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
	}
	type target struct {
		sqltest.Database
		locks *core.Client
	}
	var targets []target
	for _, kind := range sqltest.Databases {
		db := kind.Start(b)
		targets = append(targets, target{db, db.Client(b)})
	}
	var pairs atomic.Int64
	for minute := 1; minute <= 10; minute++ {
		harness.Together(10*len(targets), func(g int) {
			for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(50 * time.Millisecond) {
				n := pairs.Add(1)
				if n%2 == 0 {
					n %= 10
				}
				if err := targets[g%len(targets)].locks.Do(b.Context(), fmt.Sprint(n), func(context.Context) error { return nil }); err != nil {
					b.Error(err)
				}
			}
		})
		for _, t := range targets {
			var bytes float64
			if harness.Check(b, t.DB(b).QueryRow(sizes[t.Kind]).Scan(&bytes)); minute%5 == 0 {
				b.ReportMetric(bytes/(1<<20), fmt.Sprintf("%s-MiB-at-%dm", t.Kind, minute))
			}
		}
	}
	b.ReportMetric(float64(pairs.Load())/float64(len(targets)), "pairs-each")
}
