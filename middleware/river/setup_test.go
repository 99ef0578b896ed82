package riverlock

import (
	"errors"
	"testing"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func (f *fixture) schemaWarnings() int { return f.logs.FilterMessageSnippet("WithSchema").Len() }

func TestMissingWithSchemaIsReportedBeforeAnyJob(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "Jobs")
	f.middleware(JobKind(), WithSchema(""))
	testserver.Eventually(t, "a warning", func() bool { return f.schemaWarnings() == 1 })
	if fields := f.logs.All()[0].ContextMap(); fields["schemas_with_jobs"] != "Jobs" {
		t.Errorf("the warning has %v, want it to name the schema", fields)
	}
}

func TestAnotherInstallationsTableIsReportedAndLeftAlone(t *testing.T) {
	t.Parallel()
	driver := connect(t, testserver.PostgresDatabase(t), "ours")
	theirs, f := newFixture(t, driver, ""), newFixture(t, driver, "ours")
	theirs.insert("same id", nil)
	theirs.must(driver.GetExecutor().Exec(t.Context(), "UPDATE river_job SET state = 'running', attempt = 1"))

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
	w := &waker{table: mw.table, setup: mw.setup}
	if results, err := w.Wake(t.Context(), []core.ParkedJob{f.parked("b")}); !errors.Is(err, errWrongTable) {
		t.Errorf("Wake = %v, %v; want an error, which drops no place", results, err)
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
		if f.must(s.checkTable(f.Context())); f.logs.Len() != 0 {
			f.Errorf("logged %v", f.logs.All())
		}
	})
	t.Run("pooler in session mode", func(t *testing.T) {
		t.Parallel()
		driver := connect(t, testserver.StartPgBouncer(t, testserver.PostgresDatabase(t), "session"), "Jobs")
		f := newFixture(t, driver, "Jobs")
		if f.must(checkListener(t.Context(), driver, f.waker.table, f.locks.Logger())); f.logs.Len() != 0 {
			t.Errorf("logged %v", f.logs.All())
		}
	})
}
