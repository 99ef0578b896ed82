package riverlock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

type retryAtOnce struct{}

func (retryAtOnce) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(time.Millisecond) }

// eachSetUp runs test with each way in which an ordered middleware can get into a Config.
func eachSetUp(t *testing.T, test func(f *fixture, serve func(workFunc))) {
	t.Parallel()
	for name, setUp := range map[string]func(*Middleware, *river.Config) *river.Config{
		"configured": (*Middleware).Configure,
		"listed": func(mw *Middleware, cfg *river.Config) *river.Config {
			cfg.Middleware = []rivertype.Middleware{mw}
			return cfg
		},
		"hooks replaced": func(mw *Middleware, cfg *river.Config) *river.Config {
			copied := *mw.Configure(cfg)
			copied.ErrorHandler = nil
			return &copied
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := onPostgres(t, "")
			mw := f.ordered()
			test(f, func(work workFunc) {
				cfg := setUp(mw, &river.Config{Logger: silent, RetryPolicy: retryAtOnce{}})
				f.servePolling(cfg, 20*time.Millisecond, 4, work)
			})
			if warned := f.logs.FilterMessageSnippet("each ordered job waits").Len(); warned != map[bool]int{false: 1}[name == "configured"] {
				t.Errorf("logged %v", f.logs.All())
			}
		})
	}
}

func TestAJobWhoseResumableStepFailsRunsAgainBeforeTheNext(t *testing.T) {
	eachSetUp(t, func(f *fixture, serve func(workFunc)) {
		f.insert("a", nil)
		f.insert("b", nil)
		ran := make(chan string, 10)
		var failed atomic.Bool
		serve(func(ctx context.Context, job *river.Job[syncArgs]) error {
			river.ResumableStep(ctx, "step", nil, func(context.Context) error {
				if ran <- job.Args.Name; !failed.Swap(true) {
					return errors.New("on purpose")
				}
				return nil
			})
			return nil
		})
		f.wantRuns(ran, "a", "a", "b")
	})
}

func TestAJobThatSucceedsAfterRiversRescueDoesNotRunAgain(t *testing.T) {
	eachSetUp(t, func(f *fixture, serve func(workFunc)) {
		f.insert("a", nil)
		f.insert("b", nil)
		ran, finish := make(chan string, 10), make(chan struct{})
		serve(func(_ context.Context, job *river.Job[syncArgs]) error {
			ran <- job.Args.Name
			<-finish
			return nil
		})
		f.wantRuns(ran, "a")
		// River's rescuer runs every 30 s, and this is what it writes.
		expect.OK(f, f.waker.table.exec.Exec(f.Context(), fmt.Sprintf(`
			UPDATE river_job SET state = 'retryable', scheduled_at = now() + '1 hour',
				errors = array_append(errors, '{"attempt": 1, "error": "Stuck job rescued by JobRescuer"}')
			WHERE id = %d`, f.ids["a"])))
		close(finish)
		f.wantRuns(ran, "b")
		_, err := f.admin.JobRetry(f.Context(), f.ids["a"])
		expect.OK(f, err)
		if f.await("a", rivertype.JobStateCompleted); len(ran) > 0 {
			f.Errorf("%s ran again", <-ran)
		}
	})
}

// The hooks are what lets the next job start before River has stored the outcome. They serve
// several middlewares.
func TestConfigureHasASuccessRecordedAheadOfRiver(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		mw := f.ordered()
		idle := f.middleware(ByType(map[string]KeyFunc{"other": JobKind()}), WithPolicy(core.PolicyLatest))
		f.serveConfigured(mw, idle.Configure(&river.Config{Logger: silent}), 1, succeed)
		// On a busy machine River can complete a job first, which then needs no record.
		testserver.Eventually(f, "a job with a record", func() bool {
			f.insert("a", nil)
			f.await("a", rivertype.JobStateCompleted)
			return notesOf(f.job("a")).Success != nil
		})
	})
}

func TestAJobThatCompletesItselfInATransactionIsFinishedAtTheCommit(t *testing.T) {
	t.Parallel()
	driver := connect(t, testserver.PostgresDatabase(t), "")
	f := newFixture(t, driver, "")
	mw := f.ordered()
	for _, name := range []string{"rolled back", "fails after its commit", "last"} {
		f.insert(name, nil)
	}
	ran := make(chan string, 10)
	cfg := mw.Configure(&river.Config{Logger: silent, RetryPolicy: retryAtOnce{}})
	f.servePolling(cfg, 20*time.Millisecond, 4, func(ctx context.Context, job *river.Job[syncArgs]) error {
		ran <- job.Args.Name
		tx, err := driver.GetExecutor().Begin(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback(ctx) }()
		if _, err := river.JobCompleteTx[*riverpgxv5.Driver, pgx.Tx](ctx, driver.UnwrapTx(tx), job); err != nil {
			return err
		}
		if job.Args.Name == "rolled back" && job.Attempt == 1 {
			return errors.New("before the commit")
		}
		if err := tx.Commit(ctx); err != nil || !strings.HasPrefix(job.Args.Name, "fails") {
			return err
		}
		return errors.New("after the commit")
	})
	f.wantRuns(ran, "rolled back", "rolled back", "fails after its commit", "last")
}

func TestALaterJobsPlaceIsByItsIDAndNotByItsCommit(t *testing.T) {
	t.Parallel()
	driver := connect(t, testserver.PostgresDatabase(t), "")
	f := newFixture(t, driver, "")
	mw := f.middleware(JobKind(), WithPolicy(core.PolicyOrdered))
	client, err := river.NewClient(driver, mw.Configure(&river.Config{Logger: silent}))
	expect.OK(f, err)
	tx, err := driver.GetExecutor().Begin(t.Context())
	expect.OK(f, err)
	_, err = client.InsertTx(t.Context(), driver.UnwrapTx(tx), syncArgs{Name: "inserted first"}, nil)
	expect.OK(f, err)
	_, err = client.Insert(t.Context(), syncArgs{Name: "committed first"}, nil)
	expect.OK(f, errors.Join(err, tx.Commit(t.Context())))
	f.wantRuns(f.record(mw), "inserted first", "committed first")
}
