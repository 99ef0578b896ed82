package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
)

// BenchmarkSQLFlood has callers on 4 clients ask for one lock at once, and each again after its turn. The
// turns are counted over a liveness timeout, in which every waiter is renewed three times.
func BenchmarkSQLFlood(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db sqltest.Database) {
		r := compare(b, server{}, sizes(100, 30_000), 1, func(s *session, lib library) harness.Figures { return sqlFlood(s, db, lib.size()) })
		b.ReportMetric(r.median("30000", "turns/s")/r.median("100", "turns/s"), "x-usual")
	})
}

func sqlFlood(s *session, db sqltest.Database, callers int) harness.Figures {
	const settle, window = 5 * time.Second, 10 * time.Second
	clients := []*core.Client{db.Client(s), db.Client(s), db.Client(s), db.Client(s)}
	ctx, stop := context.WithCancel(s.Context())
	var turns atomic.Int64
	var mu sync.Mutex
	refusals := []float64{0}
	wait := harness.Spawn(callers, func(i int) {
		for ctx.Err() == nil {
			asked := time.Now()
			switch err := clients[i%len(clients)].Do(ctx, fmt.Sprint("flood", callers), func(context.Context) error { return nil }); {
			case err == nil:
				turns.Add(1)
			case errors.Is(err, core.ErrQueueFull):
				mu.Lock()
				refusals = append(refusals, millis(time.Since(asked)))
				mu.Unlock()
				return
			case ctx.Err() == nil:
				s.Error(err)
				return
			}
		}
	})
	time.Sleep(settle)
	before := turns.Load()
	time.Sleep(window)
	rate := float64(turns.Load()-before) / window.Seconds()
	stop()
	wait()
	return harness.Figures{
		"turns/s": rate, "refused": float64(len(refusals) - 1),
		"refusal p50 ms": harness.Quantile(refusals, 0.5), "refusal max ms": harness.Quantile(refusals, 1),
	}
}

// BenchmarkSQLOpenSnapshot compares the turns on one lock before a snapshot is opened, as by a backup,
// with those a minute after. A line of 32 is read whole, and one of 200 from its front.
func BenchmarkSQLOpenSnapshot(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db sqltest.Database) {
		for _, callers := range []int{32, 200} {
			b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
				const window = 6 * time.Second
				ctx, stop := context.WithCancel(b.Context())
				var turns atomic.Int64
				clients, admin := []*core.Client{db.Client(b), db.Client(b), db.Client(b), db.Client(b)}, db.DB(b)
				defer harness.Spawn(callers, func(i int) {
					for clients[i%len(clients)].Do(ctx, b.Name(), func(context.Context) error { return nil }) == nil {
						turns.Add(1)
					}
				})()
				defer stop()
				measure := func() (rate, entries float64) {
					turnsBefore, entriesBefore := turns.Load(), indexEntriesRead(b, db.Kind, admin)
					time.Sleep(window)
					n := float64(turns.Load() - turnsBefore)
					return n / window.Seconds(), (indexEntriesRead(b, db.Kind, admin) - entriesBefore) / n
				}
				time.Sleep(time.Second)
				rate, entries := measure()
				defer db.OpenSnapshot(b)()
				time.Sleep(time.Minute - window)
				laterRate, laterEntries := measure()
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(rate, "turns/s")
				b.ReportMetric(laterRate/rate, "x-turns")
				if entries > 0 {
					b.ReportMetric(entries, "entries/turn")
					b.ReportMetric(laterEntries/entries, "x-entries")
				}
			})
		}
	})
}

// indexEntriesRead is zero for a database that does not count those of deleted rows.
func indexEntriesRead(b *testing.B, kind sqltest.Kind, db *sql.DB) (n float64) {
	if kind == sqltest.Postgres {
		harness.Check(b, db.QueryRow("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes").Scan(&n))
	}
	return n
}
