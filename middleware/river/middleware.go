package riverlock

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertype"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

const (
	// startupWait bounds a job's wait for the namespace, and is its snooze if
	// that is in vain.
	startupWait = time.Second
	// queryTimeout bounds a query for which a job waits. River gives middleware
	// no deadline.
	queryTimeout = 2 * time.Second
)

// Middleware runs River jobs under locks. Put it in [river.Config.Middleware]
// for all jobs, or return it from one worker's Middleware method. Under an
// ordered policy, every client that inserts the jobs needs it in its Config too.
type Middleware struct {
	guard  *joblock.Guard[*rivertype.JobRow]
	table  *table
	setup  *setup
	log    *zap.Logger
	ready  chan struct{} // closed once parker is set
	parker *core.Parker

	statements    *statements
	sequencer     *sequencer // nil unless the policy is an ordered one
	haltOnFailure bool
}

var _ rivertype.WorkerMiddleware = (*Middleware)(nil)

// New returns a middleware that locks each job under the name that key gives.
// driver must reach the database of the River client that works the jobs.
//
// New panics on a nil argument or a nonsensical option. The middleware's
// background work ends when locks is closed.
func New[TTx any](locks *core.Client, driver riverdriver.Driver[TTx], key KeyFunc, opts ...Option) *Middleware {
	m, err := build(locks, driver, key, opts)
	if err != nil {
		panic(fmt.Errorf("riverlock: %w", err))
	}
	return m
}

func build[TTx any](locks *core.Client, driver riverdriver.Driver[TTx], key KeyFunc, opts []Option) (*Middleware, error) {
	var s settings
	if err := joblock.Apply(&s, opts); err != nil {
		return nil, err
	}
	if s.Ordered() && key != nil {
		key = indexable(key)
	}
	guard, err := joblock.NewGuard("riverlock", locks, key, s.Settings)
	if err != nil {
		return nil, err
	}
	jobs, err := newTable(driver, s.schema)
	if err != nil {
		return nil, err
	}
	m := &Middleware{guard: guard, table: jobs, log: locks.Logger(), ready: make(chan struct{})}
	m.setup = &setup{table: jobs, log: m.log, clientSchema: clientSchema[TTx], right: map[string]bool{}}
	m.statements, m.haltOnFailure = newStatements(jobs, m.log), s.HaltOnFailure
	waker := &waker{table: jobs, setup: m.setup}
	var system core.Waker = waker
	if s.Ordered() {
		m.sequencer = &sequencer{waker: waker, sql: m.statements}
		system = m.sequencer
	}
	start := func(namespace string) (err error) {
		if m.parker, err = locks.NewParker(namespace, system, s.Parking...); err == nil {
			close(m.ready)
		}
		return err
	}
	var steps []func(context.Context) error
	if s.Namespace != "" {
		err = start(s.Namespace)
	} else {
		err = checkParking(waker, s.Parking)
		steps = append(steps, discoverNamespace(jobs, m.log, start))
	}
	if err != nil {
		return nil, err
	}
	go startUp(locks, append(steps, m.setup.checkTable, func(ctx context.Context) error {
		return checkListener(ctx, driver, jobs, m.log)
	})...)
	return m, nil
}

// IsMiddleware implements [rivertype.Middleware].
func (*Middleware) IsMiddleware() bool { return true }

// Work implements [rivertype.WorkerMiddleware]: it runs doInner under the job's
// lock, or snoozes the job until its turn.
func (m *Middleware) Work(ctx context.Context, job *rivertype.JobRow, doInner func(context.Context) error) error {
	notes := notesOf(job)
	if err := clearNotes(ctx, notes); err != nil {
		return err
	}
	select {
	case <-m.ready:
	case <-time.After(startupWait):
		return river.JobSnooze(startupWait)
	case <-ctx.Done():
		return notStarted(ctx, ctx.Err())
	}
	m.setup.checkSchema(ctx, job)
	if err := m.restoreTime(ctx, job, notes.Wait.ScheduledAt); err != nil {
		return err
	}

	d, ok := m.delivery(ctx, job)
	if !ok {
		return river.JobSnooze(startupWait)
	}
	out := m.guard.Run(ctx, m.parker, job, d, notes.Wait.place(), doInner)
	switch {
	case out.PutBack != nil:
		return m.snooze(ctx, job, out)
	case out.Skipped():
		// This fails only if Work was called directly, with no row to mark.
		_ = river.MetadataSet(ctx, skippedKey, joblock.Name(out.Place.Lock))
		passSteps(ctx, notes)
	case out.Acknowledged:
		passSteps(ctx, notes)
	case !out.Started:
		return notStarted(ctx, out.Err)
	}
	return out.Err
}

// notStarted returns the result for a job that err has kept from its worker. Before 0.44,
// River charges an attempt for a job that a hard stop cancels, but never for a snooze.
func notStarted(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return river.JobSnooze(0)
	}
	return err
}

// delivery describes a job. It reports false for an ordered job that is not known to
// be in the middleware's table, where its id could be another installation's job.
func (m *Middleware) delivery(ctx context.Context, job *rivertype.JobRow) (core.Delivery, bool) {
	d := m.guard.Delivery(job.Queue, strconv.FormatInt(job.ID, 10), job.Kind)
	if _, served := m.setup.clientSchema(ctx); m.sequencer == nil || !served {
		return joblock.Unordered(d), true
	}
	if !m.setup.hasJob(ctx, job) {
		name, _ := m.guard.Name(ctx, job)
		return d, name == ""
	}
	m.statements.warnIfUnindexed(ctx)
	return d, true
}

// clearNotes is needed because River merges metadata. An old mark would make the
// worker's own snooze look like a park, and a job that was run again look skipped.
func clearNotes(ctx context.Context, n notes) error {
	var err error
	if n.Mark != "" {
		err = river.MetadataSet(ctx, markKey, "")
	}
	if n.Skipped != "" && err == nil {
		err = river.MetadataSet(ctx, skippedKey, "")
	}
	return annotate(err)
}

// restoreTime gives a job that was parked the ScheduledAt that it had before.
func (m *Middleware) restoreTime(ctx context.Context, job *rivertype.JobRow, original time.Time) error {
	if original.IsZero() || original.Equal(job.ScheduledAt) { // as a middleware further out leaves it
		return nil
	}
	job.ScheduledAt = original
	if m.write(ctx, job, "could not restore a job's scheduled_at", m.table.restore) {
		return nil
	}
	return annotate(river.MetadataSet(ctx, waitKey, nil))
}

func (m *Middleware) snooze(ctx context.Context, job *rivertype.JobRow, out joblock.Outcome) error {
	place := out.Place
	wait := waitNote{Lock: joblock.Name(place.Lock), Marker: place.Marker, Depth: place.Depth, ScheduledAt: job.ScheduledAt}
	// A snooze refunds the attempt.
	err := errors.Join(river.MetadataSet(ctx, markKey, mark(place.Marker, job.Attempt-1)), river.MetadataSet(ctx, waitKey, wait))
	if err != nil {
		return annotate(err)
	}
	m.write(ctx, job, "could not refund a parked job's attempt ahead of its snooze", m.table.refund)
	if out.Deferred() {
		m.write(ctx, job, "could not defer the jobs behind a deferred one", func(ctx context.Context, job *rivertype.JobRow) error {
			return m.sequencer.deferNext(ctx, place.Lock, job)
		})
	}
	return river.JobSnooze(max(out.PutBack.Delay, 0))
}

// write updates the row of a job that is being worked, and reports whether it
// did. The job does not depend on it, so a failure is only logged.
func (m *Middleware) write(ctx context.Context, job *rivertype.JobRow, failure string, update func(context.Context, *rivertype.JobRow) error) bool {
	if !m.setup.hasJob(ctx, job) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	err := update(ctx, job)
	if err != nil {
		m.log.Warn(failure, zap.Int64("job", job.ID), zap.Error(err))
	}
	return err == nil
}

func annotate(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("riverlock: %w", err)
}
