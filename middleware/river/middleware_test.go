package riverlock

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivertest"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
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

func TestWokenJobKeepsItsScheduledAt(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		release := f.hold("sync")
		f.insert("job", nil)
		original := f.job("job").ScheduledAt
		seen := make(chan time.Time, 1)
		f.serve(with(f.middleware(JobKind(), alwaysPark)), 1, func(_ context.Context, job *river.Job[syncArgs]) error {
			seen <- job.ScheduledAt
			return nil
		})
		first := notesOf(f.await("job", rivertype.JobStateScheduled)).Mark
		_, err := f.admin.JobRetry(f.Context(), f.ids["job"]) // as the fallback delay would
		expect.OK(f, err)
		if f.waker.table.notifies() {
			expect.OK(f, f.waker.table.notify(f.Context(), insertTopic, `{"queue": "default"}`))
		}
		testserver.Eventually(f, "another park", func() bool { return notesOf(f.job("job")).Mark != first })
		release()
		if at := testserver.Receive(f, seen); !at.Equal(original) {
			f.Errorf("the worker saw %v, want %v", at, original)
		}
		if job := f.await("job", rivertype.JobStateCompleted); !job.ScheduledAt.Equal(original) || notesOf(job).Wait != (waitNote{}) {
			f.Errorf("the finished row has %v and %s, want %v", job.ScheduledAt, job.Metadata, original)
		}
	})
}

func TestJobsParkedWithAMarkAloneGiveUpTheirPlacesUnderANewKey(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		release := f.hold("sync")
		markAlone := river.WorkerMiddlewareFunc(func(ctx context.Context, _ *rivertype.JobRow, doInner func(context.Context) error) error {
			return errors.Join(doInner(ctx), river.MetadataSet(ctx, waitKey, nil))
		})
		withoutID := WithNamespace(f.started(f.middleware(JobKind())).firstNamespace)
		old := f.serve(with(markAlone, f.middleware(JobKind(), alwaysPark, WithParking(core.WithGrace(time.Hour)), withoutID)), 1, succeed)
		for _, name := range []string{"a", "b"} {
			f.insert(name, nil)
			f.await(name, rivertype.JobStateScheduled)
		}
		expect.OK(f, old.Stop(f.Context()))
		f.serve(with(f.middleware(func(context.Context, *rivertype.JobRow) (string, error) { return "", nil })), 1, succeed)
		release()
		if job := f.await("b", rivertype.JobStateCompleted); time.Since(job.ScheduledAt) > time.Hour {
			f.Errorf("the finished row has the time %v", job.ScheduledAt)
		}
	})
}

// River's rescuer goes by the row, so this is what it would find after a crash.
func TestParkedJobsAttemptIsRefundedBeforeRiverWritesTheSnooze(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		release := f.hold("sync")
		parked, goOn := make(chan struct{}, 1), make(chan struct{})
		stall := river.WorkerMiddlewareFunc(func(ctx context.Context, _ *rivertype.JobRow, doInner func(context.Context) error) error {
			err := doInner(ctx)
			if err != nil {
				parked <- struct{}{}
				<-goOn
			}
			return err
		})
		f.insert("job", &river.InsertOpts{MaxAttempts: 1})
		f.serve(with(stall, f.middleware(JobKind(), alwaysPark)), 1, succeed)
		testserver.Receive(f, parked)
		if job := f.job("job"); job.State != rivertype.JobStateRunning || job.Attempt != 0 {
			f.Errorf("the job is %s in attempt %d", job.State, job.Attempt)
		}
		close(goOn)
		release()
		if job := f.await("job", rivertype.JobStateCompleted); job.Attempt != 1 {
			f.Errorf("the job took %d attempts", job.Attempt)
		}
	})
}

func TestSkippedResumedJobEndsAsDone(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "")
	f.hold("sync")
	mw := f.middleware(JobKind(), WithPolicy(core.PolicySkip))
	f.serve(with(mw), 1, succeed)
	for name, progress := range map[string]string{
		"step":    `{"river:resumable_step": "a"}`,
		"cursors": `{"river:resumable_cursor": {"a": 1, "b": {"page": 2}}}`,
		"both":    `{"river:resumable_step": "a", "river:resumable_cursor": {"b": 1}}`,
	} {
		f.insert(name, &river.InsertOpts{MaxAttempts: 1, Metadata: []byte(progress)})
		testserver.Eventually(t, name+" to end", func() bool { return f.job(name).FinalizedAt != nil })
		if job := f.job(name); RecordOf(job) != (Record{Skipped: true, Lock: "sync"}) {
			t.Errorf("%s: the job is %s with %v and %s", name, job.State, job.Errors, job.Metadata)
		}
		// As a worker's own middleware, it runs where River has no steps.
		if err := mw.Work(t.Context(), &rivertype.JobRow{ID: 100, Kind: "sync", Metadata: []byte(progress)}, nil); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSkippedJobThatIsRunAgainLosesItsMark(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "")
	f.insert("job", &river.InsertOpts{Metadata: []byte(`{"` + skippedKey + `": "sync"}`)})
	f.serve(with(f.middleware(JobKind(), WithPolicy(core.PolicySkip))), 1, succeed)
	if record := RecordOf(f.await("job", rivertype.JobStateCompleted)); record != (Record{}) {
		t.Errorf("record = %+v", record)
	}
}

func TestRedeliveredJobWaitsForItsOwnLeftoverHold(t *testing.T) {
	t.Parallel()
	for _, policy := range []core.Policy{core.PolicyWait, core.PolicySkip, core.PolicyCoalesce} {
		t.Run("policy "+strconv.Itoa(int(policy)), func(t *testing.T) {
			t.Parallel()
			f := onPostgres(t, "")
			var runs atomic.Int32
			started, finish := make(chan struct{}), make(chan struct{})
			f.insert("job", nil)
			// With room for two, only its own earlier run can hold the job up.
			mw := f.middleware(JobKind(), alwaysPark, WithPolicy(policy), WithLock(core.WithLimit(2)), WithNamespace("river"))
			// The first run is one that River has lost track of, as after a rescue.
			leftover := make(chan error, 1)
			parker, d := f.started(mw).parker, describe(mw.guard, f.job("job"))
			go func() {
				leftover <- parker.Do(t.Context(), "sync", d, func(context.Context) error {
					close(started)
					<-finish
					return nil
				}, core.WithLimit(2))
			}()
			testserver.Receive(t, started)
			f.serve(with(mw), 1, func(context.Context, *river.Job[syncArgs]) error {
				runs.Add(1)
				return nil
			})
			f.await("job", rivertype.JobStateScheduled)
			early := runs.Load()
			close(finish)
			expect.OK(f, testserver.Receive(t, leftover))
			if job := f.await("job", rivertype.JobStateCompleted); early != 0 || runs.Load() != 1 || job.Attempt != 1 {
				t.Errorf("%d runs beside the first, %d in all, job %+v", early, runs.Load(), job)
			}
		})
	}
}

func TestWorkersOwnSnoozeCarriesNoOldMark(t *testing.T) {
	t.Parallel()
	f := onPostgres(t, "")
	// As after a park that ended after its fallback delay.
	f.insert("job", &river.InsertOpts{Metadata: []byte(`{"` + markKey + `": "` + mark(marker, 0) + `"}`)})
	f.serve(with(f.middleware(JobKind())), 1, func(context.Context, *river.Job[syncArgs]) error {
		return river.JobSnooze(time.Hour)
	})
	f.await("job", rivertype.JobStateScheduled)
	if result := f.wake("job")[0]; result != jobdriver.WakeGone || f.job("job").State != rivertype.JobStateScheduled {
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
	expect.OK(f, client.StopAndCancel(t.Context()))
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
	client, _ := onSQLite(t).serve(&river.Config{}, 1, succeed).(*river.Client[*sql.Tx])
	work := func() error {
		return mw.Work(rivertest.WorkContext(t.Context(), client), &rivertype.JobRow{ID: 1, Kind: "sync", Queue: "default"}, func(context.Context) error { return nil })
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

// Older Rivers leave the mark of the cancellation, by which they take any later snooze or failure for another.
func TestAJobThatIsRetriedAfterItsCancellationEndsAsIfItHadNotWaited(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		retry := func(name string) {
			f.insert(name, &river.InsertOpts{ScheduledAt: time.Now().Add(time.Hour)})
			_, err := f.admin.JobCancel(f.Context(), f.ids[name])
			expect.OK(f, err)
			_, err = f.admin.JobRetry(f.Context(), f.ids[name])
			expect.OK(f, err)
		}
		work := func(ctx context.Context, _ *river.Job[syncArgs]) error {
			return errors.Join(river.MetadataSet(ctx, "ran", true), river.JobSnooze(time.Hour))
		}
		afterItsRun := func(name string) rivertype.JobState {
			testserver.Eventually(f, name+" to run", func() bool { return strings.Contains(string(f.job(name).Metadata), `"ran"`) })
			return f.job(name).State
		}
		retry("without qlock")
		plain := f.serve(&river.Config{}, 1, work)
		want := afterItsRun("without qlock")
		expect.OK(f, plain.Stop(f.Context()))

		release := f.hold("sync")
		retry("a")
		f.serveConfigured(f.middleware(Fixed("sync")), &river.Config{}, 1, work)
		testserver.Eventually(f, "its park", func() bool { job := f.job("a"); return RecordOf(job).Parked || job.FinalizedAt != nil })
		expect.Equal(f, "its state", f.job("a").State, rivertype.JobStateScheduled)
		release()
		expect.Equal(f, "its state after its run", afterItsRun("a"), want)
	})
}
