package fleet

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // registers the "pgx" driver
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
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

	mu  sync.Mutex
	ids map[string]int64
}

func openPostgres(ctx context.Context, url string) (System, error) {
	pool, err := pgxpool.New(ctx, url+"&pool_max_conns=12")
	if err != nil {
		return nil, err
	}
	return openRiver(ctx, riverpgxv5.New(pool), pool.Close)
}

func openDatabaseSQL(ctx context.Context, url string) (System, error) {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(12)
	return openRiver(ctx, riverdatabasesql.New(db), func() { _ = db.Close() })
}

func openSQLite(ctx context.Context, path string) (System, error) {
	db, err := sql.Open("sqlite", path+"?_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_pragma=busy_timeout(10000)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return openRiver(ctx, riversqlite.New(db), func() { _ = db.Close() })
}

func openRiver[TTx any](ctx context.Context, driver riverdriver.Driver[TTx], closeDB func()) (System, error) {
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: silent})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	// The cooldown also limits how often an insert notifies the workers.
	client, err := river.NewClient(driver, &river.Config{Logger: silent, FetchCooldown: fetchCooldown})
	return &riverSystem[TTx]{driver: driver, client: client, closeDB: closeDB, ids: map[string]int64{}}, err
}

func (r *riverSystem[TTx]) Enqueue(ctx context.Context, jobs ...Job) error {
	return r.insert(ctx, r.client, jobs)
}

func (r *riverSystem[TTx]) Ordered(ctx context.Context, s Server) (Producer, error) {
	mw := r.middleware(s)
	client, err := river.NewClient(r.driver, mw.Configure(&river.Config{Logger: silent}))
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, jobs ...Job) error { return r.insert(ctx, client, jobs) }, mw.CreateOrderIndexes(ctx)
}

func (r *riverSystem[TTx]) middleware(s Server) *riverlock.Middleware {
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
	return riverlock.New(s.Locks, r.driver, key, opts...)
}

func (r *riverSystem[TTx]) insert(ctx context.Context, client *river.Client[TTx], jobs []Job) error {
	params := make([]river.InsertManyParams, len(jobs))
	for i, job := range jobs {
		params[i] = river.InsertManyParams{Args: job, InsertOpts: &river.InsertOpts{MaxAttempts: job.Retries + 1, Queue: job.queue()}}
		if job.Delay > 0 {
			params[i].InsertOpts.ScheduledAt = time.Now().Add(job.Delay)
		}
	}
	results, err := client.InsertMany(ctx, params)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, result := range results {
		r.ids[decode(result.Job.EncodedArgs).Name] = result.Job.ID
	}
	return err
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
	river.WorkerDefaults[Job]

	server Server
}

func (w *worker) Work(ctx context.Context, job *river.Job[Job]) error {
	return w.server.Handle(ctx, job.Args)
}

func (w *worker) Middleware(*rivertype.JobRow) []rivertype.WorkerMiddleware {
	outermost := func(ctx context.Context, job *rivertype.JobRow, doInner func(context.Context) error) error {
		w.server.Delivered(decode(job.EncodedArgs))
		switch err := w.server.after(decode(job.EncodedArgs), doInner(ctx)); {
		case errors.Is(err, ErrPostpone):
			return river.JobSnooze(PostponeDelay)
		case errors.Is(err, ErrGiveUp):
			return river.JobCancel(err)
		default:
			return err
		}
	}
	return []rivertype.WorkerMiddleware{river.WorkerMiddlewareFunc(outermost)}
}

func (r *riverSystem[TTx]) Serve(s Server) (func(), error) {
	cfg := &river.Config{
		Logger:      silent,
		JobTimeout:  jobTimeout,
		RetryPolicy: fixedRetry(s.retryDelay()),
		Queues:      map[string]river.QueueConfig{},
		Workers:     river.NewWorkers(),
	}
	for _, queue := range s.queues() {
		cfg.Queues[queue] = river.QueueConfig{MaxWorkers: s.Workers}
	}
	if s.Brisk {
		cfg.FetchPollInterval = briskPoll
	}
	river.AddWorker(cfg.Workers, &worker{server: s})
	switch {
	case s.Locks == nil:
		cfg.FetchCooldown = fetchCooldown
	case s.Unconfigured:
		cfg.Middleware = []rivertype.Middleware{r.middleware(s)}
	default:
		cfg = r.middleware(s).Configure(cfg)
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
