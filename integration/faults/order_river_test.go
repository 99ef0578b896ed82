package faults

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

// The producers and workers on River.

func (orderedJob) Kind() string { return "ordered" }

// quickRetry is so short that River needs no scheduler, and so no leader, for it. Yet
// it outlasts the 250 ms that River may take to store a failure, so others see it.
type quickRetry struct{}

func (quickRetry) NextRetry(*rivertype.JobRow) time.Time { return time.Now().Add(liveness / 2) }

func (p *orderProcess) runRiver(ctx context.Context) error {
	pool, err := pgxpool.New(context.Background(), p.Postgres)
	if err != nil {
		return err
	}
	defer pool.Close()
	// This runs first, since its wakes need the pool.
	defer p.locks.Close()
	driver := riverpgxv5.New(pool)
	middleware := func(latest bool, opts ...riverlock.Option) *riverlock.Middleware {
		key := func(_ context.Context, row *rivertype.JobRow) (string, error) { return jobIn(row).keyFor(latest), nil }
		return riverlock.New(p.locks, driver, key, append(opts, riverlock.WithParking(orderParking...))...)
	}
	ordered := middleware(false, riverlock.WithPolicy(core.PolicyOrdered))
	latest := middleware(true, riverlock.WithPolicy(core.PolicyLatest), riverlock.WithMaxDelay(maxDelay))
	configure := func(cfg *river.Config) *river.Config { return ordered.Configure(latest.Configure(cfg)) }
	if !p.Producer {
		return p.serveRows(ctx, configure, driver)
	}
	plain := &river.Config{Logger: silent, FetchCooldown: fetchCooldown}
	clients := map[bool]*river.Client[pgx.Tx]{}
	for bare, cfg := range map[bool]*river.Config{false: configure(plain), true: plain} {
		if clients[bare], err = river.NewClient(driver, cfg); err != nil {
			return err
		}
	}
	return p.produce(ctx, func(ctx context.Context, j orderedJob) (id string, _ error) {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
			id, err = p.insert(ctx, clients[j.Bare], tx, j)
			return err
		})
		return id, err
	})
}

func (p *orderProcess) insert(ctx context.Context, client *river.Client[pgx.Tx], tx pgx.Tx, j orderedJob) (id string, _ error) {
	opts := &river.InsertOpts{Queue: j.Queue}
	if j.OneTry {
		opts.MaxAttempts = 1
	}
	result, err := client.InsertTx(ctx, tx, j, opts)
	if err != nil {
		return "", err
	}
	if p.springs(killMidEnqueue) {
		p.note(jobRolledBack, j.Key)
		p.die(killMidEnqueue, j.Key)
	}
	if j.Plan == rollsBack {
		return "", errRolledBack
	}
	if result.Job.ID%8 == 0 { // so that jobs with higher ids commit first
		time.Sleep(retryDelay)
	}
	return strconv.FormatInt(result.Job.ID, 10), nil
}

func jobIn(row *rivertype.JobRow) (j orderedJob) {
	_ = json.Unmarshal(row.EncodedArgs, &j) // a producer encoded it
	return j
}

// orderedWorker has deliver as its own middleware, which River runs outside all the rest.
type orderedWorker struct {
	river.WorkerDefaults[orderedJob]

	process *orderProcess
}

func (w *orderedWorker) Middleware(*rivertype.JobRow) []rivertype.WorkerMiddleware {
	return []rivertype.WorkerMiddleware{river.WorkerMiddlewareFunc(func(ctx context.Context, row *rivertype.JobRow, locked func(context.Context) error) error {
		return w.process.deliver(ctx, jobIn(row), locked)
	})}
}

func (w *orderedWorker) Work(ctx context.Context, _ *river.Job[orderedJob]) error {
	switch err := w.process.handle(ctx); {
	case errors.Is(err, errSnoozes):
		return river.JobSnooze(retryDelay)
	case errors.Is(err, errGivesUp):
		return river.JobCancel(err)
	default:
		return err
	}
}

func (p *orderProcess) serveRows(ctx context.Context, configure func(*river.Config) *river.Config, driver *riverpgxv5.Driver) error {
	handlers := river.NewWorkers()
	river.AddWorker(handlers, &orderedWorker{process: p})
	queue := river.QueueConfig{MaxWorkers: orderConcurrency / 2}
	client, err := river.NewClient(driver, configure(&river.Config{
		Logger: silent, FetchPollInterval: 2 * retryDelay, Workers: handlers, RetryPolicy: quickRetry{},
		Queues: map[string]river.QueueConfig{orderQueues[0]: queue, orderQueues[1]: queue},
	}))
	if err != nil {
		return err
	}
	if err := client.Start(context.Background()); err != nil {
		return err
	}
	p.note(processReady, "")
	<-ctx.Done()
	return client.Stop(context.Background())
}
