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
	mw := riverlock.New(p.locks, driver, riverlock.ArgsField("", "lock"),
		riverlock.WithPolicy(core.PolicyOrdered), riverlock.WithParking(orderParking...))
	if !p.Producer {
		return p.serveRows(ctx, mw, driver)
	}
	clients := map[bool]*river.Client[pgx.Tx]{}
	for bare, middleware := range map[bool][]rivertype.Middleware{false: {mw}, true: nil} {
		if clients[bare], err = river.NewClient(driver, &river.Config{Logger: silent, FetchCooldown: fetchCooldown, Middleware: middleware}); err != nil {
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

func (p *orderProcess) serveRows(ctx context.Context, mw *riverlock.Middleware, driver *riverpgxv5.Driver) error {
	handlers := river.NewWorkers()
	river.AddWorker(handlers, river.WorkFunc(func(ctx context.Context, _ *river.Job[orderedJob]) error {
		switch err := p.handle(ctx); {
		case errors.Is(err, errSnoozes):
			return river.JobSnooze(retryDelay)
		case errors.Is(err, errGivesUp):
			return river.JobCancel(err)
		default:
			return err
		}
	}))
	deliver := river.WorkerMiddlewareFunc(func(ctx context.Context, row *rivertype.JobRow, locked func(context.Context) error) error {
		var j orderedJob
		_ = json.Unmarshal(row.EncodedArgs, &j) // a producer encoded it
		return p.deliver(ctx, j, locked)
	})
	queue := river.QueueConfig{MaxWorkers: orderConcurrency / 2}
	client, err := river.NewClient(driver, &river.Config{
		ID: strconv.Itoa(p.Serial), Logger: silent, FetchCooldown: fetchCooldown, FetchPollInterval: 2 * retryDelay,
		Queues:  map[string]river.QueueConfig{orderQueues[0]: queue, orderQueues[1]: queue},
		Workers: handlers, RetryPolicy: quickRetry{}, Middleware: []rivertype.Middleware{deliver, mw},
	})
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
