package riverlock

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testserver"
)

var alwaysPark = WithParking(core.WithWaitSlots(0), core.WithBackstop(time.Hour))

func succeed(context.Context, *river.Job[syncArgs]) error { return nil }

func with(middleware ...rivertype.Middleware) *river.Config {
	return &river.Config{Middleware: middleware}
}

func TestParkedJobIsWokenAndSpendsNoAttempt(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		release := f.hold("sync")
		f.insert("job", &river.InsertOpts{MaxAttempts: 1})
		f.serve(with(f.middleware(JobKind(), alwaysPark)), 1, succeed)
		f.await("job", rivertype.JobStateScheduled)
		release()
		if job := f.await("job", rivertype.JobStateCompleted); job.Attempt != 1 || len(job.Errors) != 0 {
			f.Errorf("job = %+v", job)
		}
	})
}

func TestWorkersOwnSnoozeCarriesNoOldMark(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "")
	// As after a park that ended at its back-stop.
	f.insert("job", &river.InsertOpts{Metadata: []byte(`{"` + markKey + `": "` + mark(marker, 0) + `"}`)})
	f.serve(with(f.middleware(JobKind())), 1, func(context.Context, *river.Job[syncArgs]) error {
		return river.JobSnooze(time.Hour)
	})
	f.await("job", rivertype.JobStateScheduled)
	if result := f.wake("job")[0]; result != core.WakeGone || f.job("job").State != rivertype.JobStateScheduled {
		t.Errorf("result %d, job %+v", result, f.job("job"))
	}
}

func TestHardStopRefundsAWaitingJobsAttempt(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "")
	defer f.hold("sync")()
	f.insert("job", &river.InsertOpts{MaxAttempts: 1})
	client := f.serve(with(f.middleware(JobKind(), WithParking(core.WithLead(time.Minute)))), 2, succeed)
	f.awaitWaiter("sync")
	f.must(client.StopAndCancel(t.Context()))
	if job := f.job("job"); job.Attempt != 0 || job.FinalizedAt != nil {
		t.Errorf("job = %+v", job)
	}
}

func TestWaitingDoesNotCountTowardsJobTimeout(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "")
	release := f.hold("sync")
	f.insert("job", nil)
	// This lead keeps the job in its worker.
	cfg := with(f.middleware(JobKind(), WithParking(core.WithLead(time.Minute))))
	cfg.JobTimeout = time.Minute
	deadlines := make(chan time.Time, 1)
	f.serve(cfg, 2, func(ctx context.Context, _ *river.Job[syncArgs]) error {
		deadline, _ := ctx.Deadline()
		deadlines <- deadline
		return nil
	})
	f.awaitWaiter("sync")
	released := time.Now()
	release()
	if left := testserver.Receive(t, deadlines).Sub(released); left < cfg.JobTimeout {
		t.Errorf("the job had %v left of %v", left, cfg.JobTimeout)
	}
}

func TestInnerMiddlewareParksThroughAnOuterOne(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "")
	release := f.hold("name:job")
	f.insert("job", nil)
	f.serve(with(f.middleware(JobKind(), alwaysPark), f.middleware(ArgsField("name:", "name"), alwaysPark)), 1, succeed)
	f.await("job", rivertype.JobStateScheduled)
	release()
	f.await("job", rivertype.JobStateCompleted)
}

func TestJobsAreSnoozedUntilTheDatabaseCanBeIdentified(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "later")
	db, err := sql.Open("sqlite", filepath.Join(dir, "jobs.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	locks := core.NewInMemory()
	defer locks.Close()
	mw := New(locks, riversqlite.New(db), JobKind())
	work := func() error {
		return mw.Work(t.Context(), &rivertype.JobRow{ID: 1, Kind: "sync", Queue: "default"}, func(context.Context) error { return nil })
	}
	if _, snoozed := errors.AsType[*rivertype.JobSnoozeError](work()); !snoozed {
		t.Fatal("the job was not snoozed")
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	testserver.Eventually(t, "the job to run", func() bool { return work() == nil })
}

func TestConstructorsPanicOnNonsense(t *testing.T) {
	locks := core.NewInMemory()
	defer locks.Close()
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	driver := riversqlite.New(db)
	for name, build := range map[string]func(){
		"nil locks":       func() { New(nil, driver, JobKind()) },
		"nil driver":      func() { New(locks, (*riversqlite.Driver)(nil), JobKind()) },
		"nil pool":        func() { New(locks, riverpgxv5.New(nil), JobKind()) },
		"nil key":         func() { New(locks, driver, nil) },
		"SQL as a schema": func() { New(locks, driver, JobKind(), WithSchema(`x"; DROP TABLE river_job`)) },
		"zero limit":      func() { New(locks, driver, JobKind(), WithLock(core.WithLimit(0))) },
		"negative grace":  func() { New(locks, driver, JobKind(), WithParking(core.WithGrace(-1))) },
		"nil Args":        func() { Args[syncArgs](nil) },
		"empty FirstOf":   func() { FirstOf() },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if err, _ := recover().(error); !errors.Is(err, core.ErrInvalid) {
					t.Errorf("panicked with %v, want ErrInvalid", err)
				}
			}()
			build()
		})
	}
}
