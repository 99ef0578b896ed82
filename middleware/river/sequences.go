package riverlock

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/ordering"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// deferBatch is how many jobs behind a deferred one are deferred with it.
const deferBatch = 500

// sequencer keeps the order of jobs in their own rows.
type sequencer struct {
	*waker
	sql *statements
}

var _ core.Sequencer = (*sequencer)(nil)

// orderedRow is what the queries give of a row.
type orderedRow struct {
	Name                    joblock.Name
	ID, Position            int64
	Queue, Kind, Mark, Halt string
	State                   rivertype.JobState
	At                      time.Time
	Attempt, Errors         int
	MaxAttempts             int `json:"max_attempts"`
}

func (r orderedRow) job() core.OrderedJob {
	job := core.OrderedJob{
		Lock: string(r.Name), Queue: r.Queue, ID: strconv.FormatInt(r.ID, 10), Type: r.Kind, Position: r.Position,
		HasFailed: r.Errors > 0, LastAttempt: r.Attempt+1 >= r.MaxAttempts, HaltOnFailure: r.Halt != "", Halted: r.Halt == hasHalted,
	}
	parked := isParked(&rivertype.JobRow{State: r.State, Attempt: r.Attempt}, notes{Mark: r.Mark})
	switch {
	case r.State == rivertype.JobStateRunning:
		job.State, job.LastAttempt = core.JobRunning, r.Attempt >= r.MaxAttempts
	case r.State == rivertype.JobStateCompleted, r.State == rivertype.JobStateCancelled:
		job.State = core.JobGone
	case r.State == rivertype.JobStateDiscarded:
		job.State = core.JobFailed
	case r.State == rivertype.JobStatePending: // until something makes it available
		job.State = core.JobScheduled
	case parked && r.Mark == mark(core.OrderMarker, r.Attempt):
		job.State = core.JobDeferred
	case parked, r.State == rivertype.JobStateAvailable && !r.At.After(time.Now()):
		job.State = core.JobReady
	default:
		job.State, job.At = core.JobScheduled, r.At
	}
	return job
}

// query is queryJSON for a query on sequences.
func query[T any](ctx context.Context, t *table, sql string, args ...any) (T, error) {
	result, err := queryJSON[T](ctx, t, sql, args...)
	if err != nil {
		return result, fmt.Errorf("riverlock: read ordered jobs: %w", err)
	}
	return result, nil
}

func (s *sequencer) write(ctx context.Context, sql string, args ...any) error {
	if err := s.table.exec.Exec(ctx, sql, args...); err != nil {
		return fmt.Errorf("riverlock: update ordered jobs: %w", err)
	}
	return nil
}

func haltValue(haltOnFailure bool) string {
	if haltOnFailure {
		return willHalt
	}
	return ""
}

// Join implements [core.Sequencer].
func (s *sequencer) Join(ctx context.Context, name string, d core.Delivery) (bool, error) {
	if err := s.write(ctx, s.sql.get(ctx).join, joblock.Name(name).Escaped(), haltValue(d.HaltOnFailure), parseID(d.ID)); err != nil {
		return false, err
	}
	rows, err := s.read(ctx, core.ParkedJob{Job: core.Job{ID: d.ID}})
	switch {
	case err != nil:
		return false, err
	case rows[0] == nil:
		return false, errors.New("riverlock: the job's row is gone")
	default:
		return notesOf(rows[0]).Success != nil, nil
	}
}

// List implements [core.Sequencer].
func (s *sequencer) List(ctx context.Context, name string, after *core.OrderedJob, n int) ([]core.OrderedJob, error) {
	from := int64(-1)
	if after != nil {
		from = after.Position
	}
	rows, err := query[[]orderedRow](ctx, s.table, s.sql.get(ctx).list, joblock.Name(name).Escaped(), from, n)
	jobs := make([]core.OrderedJob, len(rows))
	for i, row := range rows {
		jobs[i] = row.job()
	}
	return jobs, err
}

// Heads implements [core.Sequencer].
func (s *sequencer) Heads(ctx context.Context, names []string) ([]core.Sequence, error) {
	type head struct {
		First  orderedRow
		Length int
	}
	escaped := make([]joblock.Name, len(names))
	for i, name := range names {
		escaped[i] = joblock.Name(name)
	}
	wanted, _ := json.Marshal(escaped) // a Name always encodes
	rows, err := query[[]head](ctx, s.table, s.sql.get(ctx).heads, string(wanted), core.MaxBehind+1)
	heads := make([]core.Sequence, len(rows))
	for i, row := range rows {
		heads[i] = core.Sequence{First: row.First.job(), Behind: row.Length - 1}
	}
	return heads, err
}

// Names implements [core.Sequencer].
func (s *sequencer) Names(ctx context.Context, after string, n int, waiting bool) ([]string, error) {
	sql := s.sql.get(ctx).allNames
	if waiting {
		sql = s.sql.get(ctx).waitingNames
	}
	escaped, err := query[[]joblock.Name](ctx, s.table, sql, joblock.Name(after).Escaped(), n)
	names := make([]string, len(escaped))
	for i, name := range escaped {
		names[i] = string(name)
	}
	return names, err
}

// Succeed implements [core.Sequencer].
func (s *sequencer) Succeed(ctx context.Context, job core.OrderedJob) error {
	return s.write(ctx, s.sql.get(ctx).succeed, parseID(job.ID))
}

// Halt implements [core.Sequencer].
func (s *sequencer) Halt(ctx context.Context, job core.OrderedJob) error {
	return s.write(ctx, s.sql.get(ctx).halt, parseID(job.ID))
}

// Remove implements [core.Sequencer].
func (s *sequencer) Remove(ctx context.Context, jobs []core.OrderedJob) error {
	ids, unfinished := make([]int64, len(jobs)), false
	for i, job := range jobs {
		ids[i], unfinished = parseID(job.ID), unfinished || job.State != core.JobGone && job.State != core.JobFailed
	}
	list, _ := json.Marshal(ids) // numbers always encode
	return s.write(ctx, s.sql.get(ctx).remove, joblock.Name(jobs[0].Lock).Escaped(), string(list), unfinished)
}

// deferNext defers the available jobs behind one that is itself being deferred. That
// spares a burst on one name a delivery for each of its jobs.
func (s *sequencer) deferNext(ctx context.Context, name string, job *rivertype.JobRow) error {
	backstop := s.table.format(time.Now().Add(ordering.Backstop))
	return s.write(ctx, s.sql.get(ctx).deferNext, joblock.Name(name).Escaped(), job.ID, backstop, deferBatch)
}
