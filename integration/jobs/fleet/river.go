package fleet

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // registers the "pgx" driver
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"
	_ "modernc.org/sqlite" // registers the "sqlite" driver

	"github.com/queuedlock/qlock/core"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

var silent = slog.New(slog.DiscardHandler)

// jobTimeout is asynq's default. River's is a minute, which a job that a test holds open
// can outlast on a busy machine.
const jobTimeout = 30 * time.Minute

type riverSystem[TTx any] struct {
	driver  riverdriver.Driver[TTx]
	client  *river.Client[TTx] // works no jobs
	closeDB func()
	// insertMany is the client's method of that name, unless the test wants a transaction.
	insertMany func(*river.Client[TTx], context.Context, []river.InsertManyParams) (insertResults, error)

	mu  sync.Mutex
	ids map[string]int64
}

type insertResults = []*rivertype.JobInsertResult

func openDatabaseSQL(url string) (System, error) {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(12)
	return openRiver(riverdatabasesql.New(db), func() { _ = db.Close() })
}

func openSQLite(path string) (System, error) {
	const pragmas = "?_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_pragma=busy_timeout(10000)"
	db, err := sql.Open("sqlite", path+pragmas)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return openRiver(riversqlite.New(db), func() { _ = db.Close() })
}

func openRiver[TTx any](driver riverdriver.Driver[TTx], closeDB func()) (*riverSystem[TTx], error) {
	// The cooldown also limits how often an insert notifies the workers.
	client, err := river.NewClient(driver, &river.Config{Logger: silent, FetchCooldown: fetchCooldown})
	return &riverSystem[TTx]{
		driver: driver, client: client, closeDB: closeDB,
		insertMany: (*river.Client[TTx]).InsertMany, ids: map[string]int64{},
	}, err
}

func (r *riverSystem[TTx]) migrate(ctx context.Context) error {
	migrator, err := rivermigrate.New(r.driver, &rivermigrate.Config{Logger: silent})
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	return err
}

func (r *riverSystem[TTx]) Enqueue(ctx context.Context, jobs ...Job) error {
	return r.insert(ctx, r.client, jobs)
}

func (r *riverSystem[TTx]) Ordered(ctx context.Context, s Server) (Producer, error) {
	mw := r.Middleware(s)
	mw.river.Configure(nil) // starts its background checks, even if nothing is enqueued
	return mw.Enqueue, mw.river.CreateOrderIndexes(ctx)
}

func (r *riverSystem[TTx]) Middleware(s Server) *Middleware {
	key := riverlock.ArgsField("", "key")
	if s.Key != nil {
		key = func(_ context.Context, job *rivertype.JobRow) (string, error) { return s.Key(decode(job.EncodedArgs)) }
	}
	opts := []riverlock.Option{
		riverlock.WithLock(s.Lock...), riverlock.WithPolicy(s.Policy), riverlock.WithParking(s.Parking...),
		riverlock.WithLockFunc(func(_ context.Context, job *rivertype.JobRow) ([]core.Option, error) {
			return s.lockOptions(decode(job.EncodedArgs)), nil
		}),
	}
	for _, also := range s.Also {
		key := func(_ context.Context, job *rivertype.JobRow) (string, error) {
			return also.Key(decode(job.EncodedArgs)), nil
		}
		opts = append(opts, riverlock.WithAlso(key, also.Lock...))
	}
	if s.Halt {
		opts = append(opts, riverlock.WithHaltOnFailure())
	}
	if s.MaxDelay != 0 {
		opts = append(opts, riverlock.WithMaxDelay(s.MaxDelay))
	}
	if s.Namespace != "" {
		opts = append(opts, riverlock.WithNamespace(s.Namespace))
	}
	mw := &Middleware{river: riverlock.New(s.Locks, r.driver, key, opts...)}
	// This waits for its first use, since an Unconfigured server must not have called Configure.
	inserter := sync.OnceValues(func() (*river.Client[TTx], error) {
		return river.NewClient(r.driver, configure(&river.Config{Logger: silent}, mw, s.Inner))
	})
	mw.Enqueue = func(ctx context.Context, jobs ...Job) error {
		client, err := inserter()
		if err != nil {
			return err
		}
		return r.insert(ctx, client, jobs)
	}
	return mw
}

func configure(cfg *river.Config, outer, inner *Middleware) *river.Config {
	if inner != nil {
		cfg = inner.river.Configure(cfg)
	}
	return outer.river.Configure(cfg)
}

// rawArgs are a job's encoded arguments.
type rawArgs struct {
	json.RawMessage

	kind string
}

func (a rawArgs) Kind() string { return a.kind }

func (r *riverSystem[TTx]) insert(ctx context.Context, client *river.Client[TTx], jobs []Job) error {
	params := make([]river.InsertManyParams, len(jobs))
	for i, job := range jobs {
		params[i].Args = rawArgs{job.encode(), job.Kind()}
		params[i].InsertOpts = &river.InsertOpts{MaxAttempts: job.Retries + 1, Queue: job.queue()}
		if job.Delay > 0 {
			params[i].InsertOpts.ScheduledAt = time.Now().Add(job.Delay)
		}
	}
	results, err := r.insertMany(client, ctx, params)
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, result := range results {
		r.ids[cmp.Or(decode(result.Job.EncodedArgs).Name, jobs[i].Name)] = result.Job.ID // a Payload has no name
	}
	return err
}

func (r *riverSystem[TTx]) ID(ctx context.Context, name string) string {
	return strconv.FormatInt(r.id(ctx, name), 10)
}

// id returns 0 for a job that is not known. It looks in the table for one that another
// process has inserted.
func (r *riverSystem[TTx]) id(ctx context.Context, name string) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ids[name] == 0 {
		if list, err := r.client.JobList(ctx, river.NewJobListParams().First(10_000)); err == nil {
			for _, job := range list.Jobs {
				r.ids[decode(job.EncodedArgs).Name] = job.ID
			}
		}
	}
	return r.ids[name]
}

type fixedRetry time.Duration

func (d fixedRetry) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(time.Duration(d)) }

// worker has the server's own middleware, which River runs outside all that a Config has.
type worker struct {
	river.WorkerDefaults[rawArgs]

	server Server
}

func (w *worker) Work(ctx context.Context, job *river.Job[rawArgs]) error {
	return riverError(w.server.Handle(ctx, decode(job.EncodedArgs)))
}

func (w *worker) delivery(row *rivertype.JobRow) Delivery {
	job := decode(row.EncodedArgs)
	return Delivery{Job: job, Queue: row.Queue, ID: strconv.FormatInt(row.ID, 10), Spent: row.Attempt - 1}
}

func (w *worker) Middleware(*rivertype.JobRow) []rivertype.WorkerMiddleware {
	outermost := func(ctx context.Context, row *rivertype.JobRow, locked func(context.Context) error) error {
		d := w.delivery(row)
		err := riverError(w.server.deliver(ctx, d, locked))
		_, snoozed := errors.AsType[*rivertype.JobSnoozeError](err)
		if w.server.Failed != nil && err != nil && !snoozed && ctx.Err() == nil {
			w.server.Failed(d.ID, err)
		}
		return err
	}
	return []rivertype.WorkerMiddleware{river.WorkerMiddlewareFunc(outermost)}
}

// routed stands in for own, and passes each delivery to the middleware that the server picks.
func (w *worker) routed(own *Middleware) river.WorkerMiddlewareFunc {
	return func(ctx context.Context, row *rivertype.JobRow, next func(context.Context) error) error {
		return w.server.route(w.delivery(row), own).river.Work(ctx, row, next)
	}
}

// riverError puts [ErrPostpone] and [ErrGiveUp] in River's terms.
func riverError(err error) error {
	switch {
	case errors.Is(err, ErrPostpone):
		return river.JobSnooze(PostponeDelay)
	case errors.Is(err, ErrGiveUp):
		return river.JobCancel(errors.New(err.Error())) // a copy, so that it is translated only once
	default:
		return err
	}
}

func (r *riverSystem[TTx]) Serve(s Server) (func(), error) {
	cfg := &river.Config{
		ID:                s.ID,
		Logger:            silent,
		JobTimeout:        jobTimeout,
		FetchCooldown:     fetchCooldown,
		FetchPollInterval: s.poll(),
		RetryPolicy:       fixedRetry(s.retryDelay()),
		Queues:            map[string]river.QueueConfig{},
		Workers:           river.NewWorkers(),
	}
	for _, queue := range s.queues() {
		cfg.Queues[queue] = river.QueueConfig{MaxWorkers: s.Workers}
	}
	w := &worker{server: s}
	for _, kind := range append([]string{usualKind, otherKind}, s.Types...) {
		river.AddWorkerArgs(cfg.Workers, rawArgs{kind: kind}, w)
	}
	if s.Locks != nil {
		own := r.Middleware(s)
		if s.Unconfigured {
			cfg.Middleware = []rivertype.Middleware{own.river}
		} else {
			cfg = configure(cfg, own, s.Inner)
		}
		if s.Route != nil {
			cfg.Middleware[slices.Index(cfg.Middleware, rivertype.Middleware(own.river))] = w.routed(own)
		}
	}
	client, err := river.NewClient(r.driver, cfg)
	if err != nil {
		return nil, err
	}
	return func() {
		// As a deploy does it: ask first, then cancel.
		ctx, cancel := context.WithTimeout(context.Background(), 8*time.Second)
		defer cancel()
		if client.Stop(ctx) != nil {
			_ = client.StopAndCancel(context.Background())
		}
	}, client.Start(context.Background())
}

func (r *riverSystem[TTx]) Status(ctx context.Context, name string) (Status, error) {
	job, err := r.client.JobGet(ctx, r.id(ctx, name))
	if errors.Is(err, rivertype.ErrNotFound) {
		return Status{State: Deleted}, nil
	}
	if err != nil {
		return Status{}, err
	}
	record := riverlock.RecordOf(job)
	status := Status{State: Ready, Spent: job.Attempt, Skipped: record.Skipped, Lock: record.Lock}
	if n := len(job.Errors); n > 0 {
		status.LastError = job.Errors[n-1].Error
	}
	switch {
	case job.State == rivertype.JobStateRunning:
		status.State, status.Spent = Running, job.Attempt-1
	case job.State == rivertype.JobStateCompleted:
		status.State, status.Spent = Done, max(job.Attempt-1, 0) // one that is skipped may have had none
	case job.FinalizedAt != nil:
		status.State = Dead
	case record.Parked:
		status.State = Parked
	case job.ScheduledAt.After(time.Now()):
		status.State = Retrying
	}
	return status, nil
}

func (r *riverSystem[TTx]) Delete(ctx context.Context, name string) error {
	_, err := r.client.JobDelete(ctx, r.id(ctx, name))
	return err
}

func (r *riverSystem[TTx]) Retry(ctx context.Context, name string) error {
	_, err := r.client.JobRetry(ctx, r.id(ctx, name))
	return err
}

func (r *riverSystem[TTx]) Cancel(ctx context.Context, name string) error {
	_, err := r.client.JobCancel(ctx, r.id(ctx, name))
	return err
}

func (r *riverSystem[TTx]) Pause(ctx context.Context, queue string) error {
	return r.client.QueuePause(ctx, queue, nil)
}

func (r *riverSystem[TTx]) Resume(ctx context.Context, queue string) error {
	return r.client.QueueResume(ctx, queue, nil)
}

func (r *riverSystem[TTx]) DeleteQueue(ctx context.Context, queue string) error {
	_, err := r.client.JobDeleteMany(ctx, river.NewJobDeleteManyParams().Queues(queue).First(10_000))
	return err
}

func (r *riverSystem[TTx]) Close() { r.closeDB() }
