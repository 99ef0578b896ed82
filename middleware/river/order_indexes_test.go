package riverlock

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riversqlite"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// createAtOnce calls CreateOrderIndexes as several processes would, each on a pool of its own.
func createAtOnce[TTx any](t *testing.T, open func() riverdriver.Driver[TTx]) {
	const processes = 4
	f := newFixture(t, open(), "")
	start, outcomes := make(chan struct{}), make(chan error, processes)
	for range processes {
		mw := New(f.locks, open(), JobKind())
		go func() {
			<-start
			err := mw.CreateOrderIndexes(t.Context())
			if err == nil && !mw.current.Load().statements.hasIndexes.Load() {
				t.Error("it returned without the indexes")
			}
			outcomes <- err
		}()
	}
	close(start)
	for range processes {
		expect.OK(f, testserver.Receive(t, outcomes))
	}
}

func TestManyProcessesCreateTheIndexesAtOnce(t *testing.T) {
	t.Parallel()
	for name, parameters := range map[string]string{
		"postgres":        "",
		"one connection":  "&pool_max_conns=1",
		"repeatable read": "&default_transaction_isolation=repeatable%20read",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testserver.PostgresDatabase(t) + parameters
			createAtOnce(t, func() riverdriver.Driver[pgx.Tx] { return connect(t, url, "") })
		})
	}
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		file := filepath.Join(t.TempDir(), "jobs.db")
		createAtOnce(t, func() riverdriver.Driver[*sql.Tx] {
			db, err := sql.Open("sqlite", file)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = db.Close() })
			return riversqlite.New(db)
		})
	})
}

func TestAnIndexWhoseBuildWasCutOffIsBuiltAgain(t *testing.T) {
	eachSchema(t, func(f *fixture) {
		mw := f.ordered()
		exec, table := mw.current.Load().table.exec, mw.current.Load().table.prefix+"river_job"
		writer, err := exec.Begin(f.Context())
		expect.OK(f, err)
		expect.OK(f, writer.Exec(f.Context(), "LOCK "+table+" IN ROW EXCLUSIVE MODE")) // for which a build waits
		built := make(chan error)
		go func() {
			built <- exec.Exec(context.Background(), mw.current.Load().statements.plain.createIndexes[0])
		}()
		testserver.Eventually(f, "the build to be cut off", func() (cut bool) {
			const cancel = `SELECT count(pg_cancel_backend(pid)) > 0 FROM pg_stat_activity
				WHERE datname = current_database() AND wait_event = 'virtualxid'`
			expect.OK(f, exec.QueryRow(f.Context(), cancel).Scan(&cut))
			return cut
		})
		if testserver.Receive(f, built) == nil {
			f.Fatal("the build was not cut off")
		}
		expect.OK(f, writer.Rollback(f.Context()))
		expect.OK(f, mw.CreateOrderIndexes(f.Context()))
	})
}

func TestNoMiddlewareWarnsOfIndexesThatAnotherHasMade(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		mw := f.ordered()
		mw.current.Load().statements.get(f.Context()) // as its background checks do
		expect.OK(f, f.middleware(JobKind()).CreateOrderIndexes(f.Context()))
		f.insert("a", nil)
		f.wantRuns(f.record(mw), "a")
		expect.Equal(f, "warnings", f.logs.FilterMessageSnippet("lacks the indexes").Len(), 0)
	})
}
