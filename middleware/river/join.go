package riverlock

import (
	"context"
	"errors"
	"strconv"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Join implements [jobdriver.Sequencer]. Jobs go by their ids, so the job can take its place ahead of the
// search for earlier ones. It is then rescued if its worker dies in that.
func (s *sequencer) Join(ctx context.Context, job jobdriver.OrderedJob) (bool, error) {
	if err := s.join(ctx, job.Lock, parseID(job.ID), job.HaltOnFailure); err != nil {
		return false, err
	}
	if err := s.joinEarlier(ctx, job); err != nil {
		return false, err
	}
	rows, err := s.read(ctx, jobdriver.ParkedJob{Job: jobdriver.Job{ID: job.ID}})
	switch {
	case err != nil:
		return false, err
	case rows[0] == nil:
		return false, errors.New("riverlock: the job's row is gone")
	default:
		return rows[0].State == rivertype.JobStateCompleted || notesOf(rows[0]).Success != nil, nil
	}
}

// unplacedRow is what each search reads of a job that is in no sequence.
type unplacedRow struct {
	ID    int64
	State rivertype.JobState
	// Created tells it from another with its id, which SQLite uses again.
	Created string
}

// joinEarlier has the jobs of the same name and queue that have lower ids and no place join ahead
// of job. Workers get their jobs in order, but reach the middleware in any. Under a policy that supersedes
// jobs, those that are not due join too, so that they give way.
func (s *sequencer) joinEarlier(ctx context.Context, job jobdriver.OrderedJob) error {
	return s.guard.JoinEarlier(ctx, job, func() (earlier []joblock.Earlier[*rivertype.JobRow], _ bool, _ error) {
		found, err := query[[]unplacedRow](ctx, s.table, s.table.dialect.unplaced, job.Queue, parseID(job.ID), s.guard.Supersedes())
		for _, row := range found {
			earlier = append(earlier, joblock.Earlier[*rivertype.JobRow]{
				Key: strconv.FormatInt(row.ID, 10) + " " + row.Created, Comes: s.configured.Load(), Running: row.State == rivertype.JobStateRunning,
				Load: func(ctx context.Context) (*joblock.Loaded[*rivertype.JobRow], error) {
					return s.load(ctx, row.ID, job.HaltOnFailure)
				},
			})
		}
		return earlier, false, err
	})
}

// load is a [joblock.Earlier.Load].
func (s *sequencer) load(ctx context.Context, id int64, haltOnFailure bool) (*joblock.Loaded[*rivertype.JobRow], error) {
	found, err := query[[]wholeRow](ctx, s.table, s.table.dialect.whole, id)
	if len(found) == 0 {
		return nil, err
	}
	row, _ := found[0].asDelivered()
	return &joblock.Loaded[*rivertype.JobRow]{
		Job: row, Type: row.Kind,
		Join: func(ctx context.Context, name string) error { return s.join(ctx, name, id, haltOnFailure) },
	}, nil
}

// JoinDue implements [jobdriver.Sequencer].
func (s *sequencer) JoinDue(ctx context.Context, queue string, names []string) error {
	jobs, _, err := s.foresee(ctx, s.table.dialect.due, queue, joblock.JoinPage)
	for _, job := range joblock.Joinable(jobs, names) {
		if err == nil {
			err = s.join(ctx, job.Name, job.id, job.HaltOnFailure)
		}
	}
	return err
}

func (s *sequencer) join(ctx context.Context, name string, id int64, haltOnFailure bool) error {
	halt := ""
	if haltOnFailure {
		halt = willHalt
	}
	return s.write(ctx, s.sql.get(ctx).join, escape(name), halt, id)
}
