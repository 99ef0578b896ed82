package riverlock

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivertest"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestRivertestRunsAnOrderedJobUnderItsLock(t *testing.T) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { testWithRivertest(t, connect(t, testserver.PostgresDatabase(t), "")) })
	t.Run("sqlite", func(t *testing.T) {
		db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "jobs.db")+"?_pragma=synchronous(OFF)")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = db.Close() })
		db.SetMaxOpenConns(1) // which the test's transaction takes
		testWithRivertest(t, riversqlite.New(db))
	})
}

func testWithRivertest[TTx any](t *testing.T, driver riverdriver.Driver[TTx]) {
	f := newFixture(t, driver, "")
	tx, err := driver.GetExecutor().Begin(t.Context())
	expect.OK(f, err)
	defer func() { expect.OK(f, tx.Rollback(t.Context())) }()

	var held string
	worker := river.WorkFunc(func(ctx context.Context, _ *river.Job[syncArgs]) error {
		if lease, ok := core.FromContext(ctx); ok {
			held = lease.Name()
		}
		return nil
	})
	mw := f.middleware(JobKind(), WithPolicy(core.PolicyOrdered))
	result, err := rivertest.NewWorker(t, driver, mw.Configure(&river.Config{Logger: silent}), worker).
		Work(t.Context(), t, driver.UnwrapTx(tx), syncArgs{}, nil)
	expect.OK(f, err)
	if result.EventKind != river.EventKindJobCompleted || held != "sync" || f.logs.FilterMessageSnippet("River's jobs").Len() > 0 {
		t.Errorf("the job ended with %s, held %q, and logged %v", result.EventKind, held, f.logs.All())
	}
}
