package faults

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

const fetchCooldown = 10 * time.Millisecond

var silent = slog.New(slog.DiscardHandler)

// The two kinds of job, which differ only in name.
type (
	kindA struct {
		Lock string `json:"lock"`
	}
	kindB kindA
)

func (kindA) Kind() string { return "kind_a" }
func (kindB) Kind() string { return "kind_b" }

func riverKey(id int64) string { return "river:" + strconv.FormatInt(id, 10) }

func (w *worker) serveRiver() (stop func(), _ error) {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, w.Postgres)
	if err != nil {
		return nil, err
	}
	driver, lockOf := riverpgxv5.New(pool), riverlock.ArgsField("", "lock")
	waiting := riverlock.New(w.locks, driver, lockOf, riverlock.WithParking(parking...))
	merging := riverlock.New(w.locks, driver, lockOf, riverlock.WithParking(parking...), riverlock.WithPolicy(core.PolicyCoalesce))
	deliver := func(ctx context.Context, row *rivertype.JobRow, handle func(context.Context) error) error {
		d, mw := delivery{key: riverKey(row.ID), queue: row.Queue, retried: row.Attempt - 1}, waiting
		if d.lock, _ = lockOf(ctx, row); d.queue == mergingQueue {
			mw = merging
		}
		err := w.deliver(ctx, d, func(ctx context.Context) error { return mw.Work(ctx, row, handle) })
		if _, snoozed := errors.AsType[*rivertype.JobSnoozeError](err); err != nil && !snoozed && ctx.Err() == nil {
			w.noteFailure(d.key, err)
		}
		return err
	}
	handlers, queue := river.NewWorkers(), river.QueueConfig{MaxWorkers: jobWorkers}
	river.AddWorker(handlers, river.WorkFunc(func(ctx context.Context, _ *river.Job[kindA]) error { return w.handle(ctx) }))
	river.AddWorker(handlers, river.WorkFunc(func(ctx context.Context, _ *river.Job[kindB]) error { return w.handle(ctx) }))
	client, err := river.NewClient(driver, &river.Config{
		ID: w.RiverClient, Logger: silent, FetchCooldown: fetchCooldown, Workers: handlers,
		Queues:     map[string]river.QueueConfig{plainQueue: queue, pausedQueue: queue, mergingQueue: queue},
		Middleware: []rivertype.Middleware{river.WorkerMiddlewareFunc(deliver)},
	})
	if err != nil {
		return nil, err
	}
	return func() {
		_ = client.Stop(ctx) // it fails only when ctx ends
		_ = w.locks.Close()  // its wakes need the pool
		pool.Close()
	}, client.Start(ctx)
}

type riverSystem struct {
	url    string
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]

	mu      sync.Mutex
	killed  []string // client ids
	rescued int
}

func newRiver(t *testing.T) *riverSystem {
	url := testserver.PostgresDatabase(t)
	pool, err := pgxpool.New(t.Context(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: silent})
	must(t, err)
	_, err = migrator.Migrate(t.Context(), rivermigrate.DirectionUp, nil)
	must(t, err)
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{Logger: silent, FetchCooldown: fetchCooldown})
	must(t, err)
	return &riverSystem{url: url, pool: pool, client: client}
}

func (*riverSystem) key(id string) string { return "river:" + id }

func (s *riverSystem) enqueue(ctx context.Context, j job) (string, error) {
	args := map[string]river.JobArgs{"a": kindA{j.lock}, "b": kindB{j.lock}}[j.kind]
	result, err := s.client.Insert(ctx, args, &river.InsertOpts{Queue: j.queue})
	if err != nil {
		return "", err
	}
	return fmt.Sprint(result.Job.ID), nil
}

func rowID(j job) int64 {
	id, _ := strconv.ParseInt(j.id, 10, 64) // enqueue made it
	return id
}

func (s *riverSystem) remove(ctx context.Context, j job, keepRecord bool) bool {
	if keepRecord { // a running job only gets a request, and may still run or end unrun
		_, err := s.client.JobCancel(ctx, rowID(j))
		return err == nil
	}
	_, err := s.client.JobDelete(ctx, rowID(j))
	return err == nil
}

func (s *riverSystem) waits(ctx context.Context, j job) bool {
	row, err := s.client.JobGet(ctx, rowID(j))
	return err == nil && (row.State == rivertype.JobStateAvailable || riverlock.RecordOf(row).Parked)
}

func (s *riverSystem) setPaused(ctx context.Context, queue string, paused bool) error {
	if paused {
		return s.client.QueuePause(ctx, queue, nil)
	}
	return s.client.QueueResume(ctx, queue, nil)
}

func (s *riverSystem) noteKill(client string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.killed = append(s.killed, client)
}

// rescueError is the error that rescue records.
const rescueError = "rescued"

// rescue frees the jobs of killed workers at the cost of an attempt, as River's
// rescuer would after an hour.
func (s *riverSystem) rescue(t *testing.T) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tag, err := s.pool.Exec(t.Context(), `UPDATE river_job SET
			state = CASE WHEN metadata ? 'cancel_attempted_at' THEN 'cancelled'
				WHEN attempt >= max_attempts THEN 'discarded' ELSE 'available' END::river_job_state,
			finalized_at = CASE WHEN metadata ? 'cancel_attempted_at' OR attempt >= max_attempts THEN now() END,
			errors = array_append(errors, jsonb_build_object('at', now(), 'attempt', attempt, 'error', $2::text))
		WHERE state = 'running' AND attempted_by[cardinality(attempted_by)] = ANY ($1)`, s.killed, rescueError)
	if err != nil {
		t.Error(err)
	}
	s.rescued += int(tag.RowsAffected())
}
