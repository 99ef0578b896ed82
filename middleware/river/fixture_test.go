package riverlock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"flag"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	_ "modernc.org/sqlite"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait
	goleak.VerifyTestMain(m)
}

var silent = slog.New(slog.DiscardHandler)

type syncArgs struct {
	Name string `json:"name"`
}

func (syncArgs) Kind() string { return "sync" }

type workFunc = func(context.Context, *river.Job[syncArgs]) error

// riverClient is a river.Client without its transaction type.
type riverClient interface {
	Start(context.Context) error
	Stop(context.Context) error
	StopAndCancel(context.Context) error
	Insert(context.Context, river.JobArgs, *river.InsertOpts) (*rivertype.JobInsertResult, error)
	JobGet(context.Context, int64) (*rivertype.JobRow, error)
	JobCancel(context.Context, int64) (*rivertype.JobRow, error)
	JobRetry(context.Context, int64) (*rivertype.JobRow, error)
	JobDelete(context.Context, int64) (*rivertype.JobRow, error)
}

// fixture is a River application, and a lock client.
type fixture struct {
	*testing.T
	locks      *core.Client
	logs       *observer.ObservedLogs // the lock client's warnings
	waker      *waker
	admin      riverClient
	ids        map[string]int64
	newClient  func(*river.Config) riverClient
	middleware func(KeyFunc, ...Option) *Middleware
}

func onPostgres(t *testing.T, schema string) *fixture {
	return newFixture(t, connect(t, testserver.PostgresDatabase(t), schema), schema)
}

// connect also creates the schema, if one is given.
func connect(t *testing.T, url, schema string) *riverpgxv5.Driver {
	pool, err := pgxpool.New(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	if schema != "" {
		if _, err := pool.Exec(t.Context(), `CREATE SCHEMA "`+schema+`"`); err != nil {
			t.Fatal(err)
		}
	}
	return riverpgxv5.New(pool)
}

func onSQLite(t *testing.T) *fixture {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "jobs.db")+"?_pragma=synchronous(OFF)&_pragma=busy_timeout(10000)")
	if err != nil {
		t.Fatal(err)
	}
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { _ = db.Close() })
	return newFixture(t, riversqlite.New(db), "")
}

func eachDatabase(t *testing.T, test func(*fixture)) {
	eachSchema(t, test)
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); test(onSQLite(t)) })
}

// eachSchema is eachDatabase for PostgreSQL alone.
func eachSchema(t *testing.T, test func(*fixture)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { t.Parallel(); test(onPostgres(t, "")) })
	t.Run("schema", func(t *testing.T) { t.Parallel(); test(onPostgres(t, "Jobs")) })
}

func newFixture[TTx any](t *testing.T, driver riverdriver.Driver[TTx], schema string) *fixture {
	f := &fixture{T: t, ids: map[string]int64{}}
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Schema: schema, Logger: silent})
	expect.OK(f, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	expect.OK(f, err)
	jobs, err := newTable(driver, schema)
	expect.OK(f, err)
	f.waker = &waker{table: jobs, setup: &setup{}, configured: new(atomic.Bool)}
	f.waker.configured.Store(true)
	sink, logs := observer.New(zap.WarnLevel)
	f.logs = logs
	f.locks, err = core.New(testserver.StartRedis(t).Client(t), core.WithLogger(zap.New(sink)))
	expect.OK(f, err)
	t.Cleanup(func() { _ = f.locks.Close() })

	f.newClient = func(cfg *river.Config) riverClient {
		cfg.Schema, cfg.Logger, cfg.FetchCooldown = schema, cmp.Or(cfg.Logger, silent), time.Millisecond
		cfg.JobTimeout = cmp.Or(cfg.JobTimeout, time.Hour) // a job that a test holds open must not time out
		client, err := river.NewClient(driver, cfg)
		expect.OK(f, err)
		return client
	}
	f.middleware = func(key KeyFunc, opts ...Option) *Middleware {
		return New(f.locks, driver, key, append([]Option{WithSchema(schema)}, opts...)...)
	}
	f.admin = f.newClient(&river.Config{})
	return f
}

// started waits until a middleware has found its namespace.
func (f *fixture) started(mw *Middleware) *schemaState {
	f.Helper()
	in := mw.current.Load().use()
	testserver.Receive(f, in.ready)
	return in
}

func (f *fixture) insert(name string, opts *river.InsertOpts) {
	f.Helper()
	result, err := f.admin.Insert(f.Context(), syncArgs{Name: name}, opts)
	expect.OK(f, err)
	f.ids[name] = result.Job.ID
	// River sends no notification within FetchCooldown of its last, and these clients never poll.
	expect.OK(f, f.waker.table.announce(f.Context(), []string{result.Job.Queue}))
}

// serve starts a client that never polls, so that only notifications bring it new jobs.
// An older River on SQLite has none, and does poll.
func (f *fixture) serve(cfg *river.Config, workers int, work workFunc) riverClient {
	if !f.waker.table.notifies() {
		return f.servePolling(cfg, 20*time.Millisecond, workers, work)
	}
	return f.servePolling(cfg, time.Hour, workers, work)
}

func (f *fixture) servePolling(cfg *river.Config, every time.Duration, workers int, work workFunc) riverClient {
	cfg.FetchPollInterval = every
	cfg.Queues = map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: workers}}
	cfg.Workers = river.NewWorkers()
	river.AddWorker(cfg.Workers, river.WorkFunc(work))
	client := f.newClient(cfg)
	expect.OK(f, client.Start(context.Background()))
	f.Cleanup(func() { expect.OK(f, client.StopAndCancel(context.Background())) })
	return client
}

// serveConfigured is serve with a Config that has gone through mw's Configure.
func (f *fixture) serveConfigured(mw *Middleware, cfg *river.Config, workers int, work workFunc) {
	cfg.Logger = cmp.Or(cfg.Logger, silent)
	f.serve(mw.Configure(cfg), workers, work)
}

// job is nil for a job that does not exist.
func (f *fixture) job(name string) *rivertype.JobRow {
	f.Helper()
	job, err := f.admin.JobGet(f.Context(), f.ids[name])
	if errors.Is(err, rivertype.ErrNotFound) {
		return nil
	}
	expect.OK(f, err)
	return job
}

func (f *fixture) await(name string, state rivertype.JobState) (job *rivertype.JobRow) {
	f.Helper()
	testserver.Eventually(f, name+" to be "+string(state), func() bool {
		job = f.job(name)
		return job.State == state
	})
	return job
}

func (f *fixture) hold(name string) (release func()) {
	lease, err := f.locks.Acquire(f.Context(), name)
	expect.OK(f, err)
	return func() { expect.OK(f, lease.Release(f.Context())) }
}

func (f *fixture) awaitWaiter(name string) {
	f.Helper()
	testserver.Eventually(f, "the job to join the line", func() bool {
		_, err := f.locks.TryAcquire(f.Context(), name)
		busy, ok := errors.AsType[*core.BusyError](err)
		return ok && busy.Ahead == 1
	})
}
