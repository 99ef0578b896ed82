package riverlock

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func (f *fixture) schemaWarnings() int {
	return f.logs.FilterMessageSnippet("cannot wake River's jobs").Len()
}

func TestMissingWithSchemaIsReportedBeforeAnyJob(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "Jobs")
	f.middleware(JobKind(), WithSchema(""))
	testserver.Eventually(t, "a warning", func() bool { return f.schemaWarnings() == 1 })
	if fields := f.logs.All()[0].ContextMap(); fields["schemas_with_jobs"] != "Jobs" {
		t.Errorf("the warning has %v, want it to name the schema", fields)
	}
}

func TestAnotherApplicationsTableIsReportedAndLeftAlone(t *testing.T) {
	t.Parallel()
	driver := connect(t, testserver.PostgresDatabase(t), "ours")
	theirs, f := newFixture(t, driver, ""), newFixture(t, driver, "ours")
	theirs.insert("same id", nil)
	expect.OK(theirs, driver.GetExecutor().Exec(t.Context(), "UPDATE river_job SET state = 'running', attempt = 1"))

	f.hold("sync")
	mw := f.middleware(JobKind(), alwaysPark, WithSchema(""))
	f.serve(with(mw), 1, succeed)
	for _, name := range []string{"a", "b"} {
		f.insert(name, nil)
		f.await(name, rivertype.JobStateScheduled)
	}
	if attempt := theirs.job("same id").Attempt; f.schemaWarnings() != 1 || attempt != 1 {
		t.Errorf("logged %v, and their job is in attempt %d", f.logs.All(), attempt)
	}
	w := &waker{table: mw.current.Load().table, setup: mw.current.Load().setup}
	if results, err := w.Wake(t.Context(), []jobdriver.ParkedJob{f.parked("b")}); !errors.Is(err, errWrongTable) {
		t.Errorf("Wake = %v, %v; want an error, which drops no place", results, err)
	}
}

// serveDeleting is [fixture.record], but the job "deleted" loses its row between
// River's fetch and the middleware. On SQLite, an older River panics at that.
func (f *fixture) serveDeleting(mw *Middleware) (ran <-chan string, handled <-chan error) {
	names, outcomes := make(chan string, 10), make(chan error, 1)
	id := f.ids["deleted"]
	deleting := river.WorkerMiddlewareFunc(func(ctx context.Context, job *rivertype.JobRow, doInner func(context.Context) error) error {
		if job.ID != id {
			return doInner(ctx)
		}
		err := mw.current.Load().table.exec.Exec(ctx, fmt.Sprintf("DELETE FROM %sriver_job WHERE id = %d", mw.current.Load().table.prefix, id))
		defer func() { outcomes <- err }()
		return doInner(ctx)
	})
	f.serve(&river.Config{Middleware: []rivertype.Middleware{deleting, mw}}, 1, func(_ context.Context, job *river.Job[syncArgs]) error {
		names <- job.Args.Name
		return nil
	})
	return names, outcomes
}

func TestAFirstJobDeletedDuringItsDeliveryHoldsUpNoLaterJob(t *testing.T) {
	eachSchema(t, func(f *fixture) {
		mw := f.ordered()
		f.insert("deleted", nil)
		ran, handled := f.serveDeleting(mw)
		expect.OK(f, testserver.Receive(f, handled))
		f.insert("next", nil)
		f.wantRuns(ran, "next")
	})
}

func TestAFirstJobDeletedDuringItsDeliveryStopsNoWake(t *testing.T) {
	eachSchema(t, func(f *fixture) {
		mw := f.ordered()
		f.insert("first", &river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})
		f.insert("deferred", nil)
		wait := waitNote{Lock: "sync", Marker: jobdriver.OrderMarker, ScheduledAt: time.Now()}
		jobs := mw.current.Load().table
		_, err := jobs.snooze(f.Context(), []snoozeRow{{ID: f.ids["deferred"], At: jobs.format(time.Now().Add(time.Hour)), Wait: wait}})
		expect.OK(f, err)
		f.insert("deleted", nil)
		ran, handled := f.serveDeleting(mw)
		expect.OK(f, testserver.Receive(f, handled))
		_, err = f.admin.JobDelete(f.Context(), f.ids["first"])
		expect.OK(f, err)
		f.wantRuns(ran, "deferred")
	})
}

func TestAnEmptyTableOfAnotherApplicationDropsNoPlace(t *testing.T) {
	t.Parallel()
	driver := connect(t, testserver.PostgresDatabase(t), "ours")
	newFixture(t, driver, "")
	f := newFixture(t, driver, "ours")
	f.hold("sync")
	mw := f.middleware(JobKind(), alwaysPark, WithSchema(""))
	f.serve(with(mw), 1, succeed)
	f.insert("job", nil)
	f.await("job", rivertype.JobStateScheduled)
	w := &waker{table: mw.current.Load().table, setup: mw.current.Load().setup}
	if results, err := w.Wake(t.Context(), []jobdriver.ParkedJob{f.parked("job")}); !errors.Is(err, errWrongTable) || f.schemaWarnings() != 1 {
		t.Errorf("Wake = %v, %v, and logged %v; want an error and a warning", results, err, f.logs.All())
	}
}

func TestSchemaThatTheSearchPathFindsNeedsNoOption(t *testing.T) {
	t.Parallel()
	f := newFixture(t, connect(t, testserver.PostgresDatabase(t), ""), "public")
	release := f.hold("sync")
	f.insert("job", nil)
	f.serve(with(f.middleware(JobKind(), alwaysPark, WithSchema(""))), 1, succeed)
	f.await("job", rivertype.JobStateScheduled)
	release()
	if f.await("job", rivertype.JobStateCompleted); f.schemaWarnings() != 0 {
		t.Errorf("logged %v", f.logs.All())
	}
}

func TestSoundSetUpPassesTheStartUpChecksInSilence(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		s := &setup{table: f.waker.table, log: f.locks.Logger()}
		if expect.OK(f, s.checkTable(f.Context())); f.logs.Len() != 0 {
			f.Errorf("logged %v", f.logs.All())
		}
	})
	t.Run("pooler in session mode", func(t *testing.T) {
		t.Parallel()
		driver := connect(t, testserver.StartPgBouncer(t, testserver.PostgresDatabase(t), "session"), "Jobs")
		f := newFixture(t, driver, "Jobs")
		if expect.OK(f, checkListener(t.Context(), driver, f.waker.table, f.locks.Logger())); f.logs.Len() != 0 {
			t.Errorf("logged %v", f.logs.All())
		}
	})
}

func TestAPlainProducersJobsKeepTheirOrderWhileTheDatabaseIsSlowAtFirst(t *testing.T) {
	t.Parallel()
	for name, startsFirst := range map[string]bool{"to give its name": false, "to show a job": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testserver.PostgresDatabase(t)
			f := newFixture(t, connect(t, url, ""), "")
			names := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
			for _, name := range names {
				f.insert(name, nil)
			}
			// The middleware has a connection of its own, which is in use for a while.
			pool, err := pgxpool.New(t.Context(), url+"&pool_max_conns=1")
			expect.OK(t, err)
			t.Cleanup(pool.Close)
			mw := New(f.locks, riverpgxv5.New(pool), JobKind(), WithPolicy(core.PolicyOrdered))
			t.Cleanup(func() { _ = f.locks.Close() })
			stall := startupWait
			if startsFirst {
				f.started(mw)
				stall = queryTimeout
			}
			conn, err := pool.Acquire(t.Context())
			expect.OK(t, err)
			time.AfterFunc(stall+startupWait/2, conn.Release)
			ran := make(chan string, len(names))
			f.servePolling(mw.Configure(&river.Config{}), 20*time.Millisecond, 4, func(_ context.Context, job *river.Job[syncArgs]) error {
				ran <- job.Args.Name
				return nil
			})
			f.wantRuns(ran, names...)
		})
	}
}
