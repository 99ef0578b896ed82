package riverlock

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// shortSnooze is the longest for which River leaves a snoozed job available. Its scheduler would be late for it.
const shortSnooze = 5 * time.Second

var _ jobdriver.Backlog[core.Option] = (*waker)(nil)

// wholeRow is all of a job's row that a key function may read.
type wholeRow struct {
	storedRow
	Args        json.RawMessage
	MaxAttempts int `json:"max_attempts"`
	Tags        []string
	Errors      []rivertype.AttemptError
	AttemptedBy []string `json:"attempted_by"`
	UniqueKey   string   `json:"unique_key"` // in hexadecimal
	// More says that a page ends with this row, and not because the queue does.
	More bool
}

// asDelivered returns the row as a worker would get it, for the key function, and its notes.
func (r wholeRow) asDelivered() (*rivertype.JobRow, notes) {
	row := r.row()
	n := notesOf(row)
	row.EncodedArgs, row.MaxAttempts, row.Tags, row.Errors, row.AttemptedBy = r.Args, r.MaxAttempts, r.Tags, r.Errors, r.AttemptedBy
	row.ScheduledAt = cmp.Or(n.Wait.ScheduledAt, row.ScheduledAt)
	row.UniqueKey, _ = hex.DecodeString(r.UniqueKey) // the database has formed it
	if row.State != rivertype.JobStateRunning {
		row.State, row.Attempt = rivertype.JobStateRunning, row.Attempt+1
	}
	return row, n
}

// queuedJob is a job that is not being delivered to this process.
type queuedJob struct {
	joblock.Queued
	id      int64
	attempt int // as stored
	wait    waitNote
}

// Foreseen is for [joblock.Joinable].
func (j queuedJob) Foreseen() joblock.Queued { return j.Queued }

// foresee runs a query that gives wholeRows. It leaves out the jobs that were woken for their turn.
func (w *waker) foresee(ctx context.Context, sql string, args ...any) (jobs []queuedJob, more bool, _ error) {
	if wrong, _ := w.setup.doubts(); wrong {
		return nil, false, errWrongTable
	}
	found, err := queryJSON[[]wholeRow](ctx, w.table, sql, args...)
	if err != nil {
		return nil, false, fmt.Errorf("riverlock: look ahead in a queue: %w", err)
	}
	start := time.Now()
	for _, whole := range found {
		if time.Since(start) > joblock.ForeseeTime {
			return jobs, true, nil
		}
		more = more || whole.More
		row, n := whole.asDelivered()
		running := whole.State == rivertype.JobStateRunning
		if !running && n.Wait.Marker != "" && time.UnixMicro(whole.Scheduled).Before(turnCutoff()) || n.Success != nil {
			continue
		}
		job := queuedJob{id: row.ID, attempt: whole.Attempt, wait: n.Wait}
		job.wait.ScheduledAt = row.ScheduledAt
		d, left := describe(w.guard, row), n.Wait.place()
		if isOwner(n.Owner, row.Kind, row.ID) {
			d.Sequence = string(n.Order)
		}
		left.Namespace = cmp.Or(left.Namespace, *w.firstNamespace)
		job.Queued, job.wait.Depth = w.guard.Foresee(ctx, row, d, left)
		job.Running = running
		jobs = append(jobs, job)
	}
	return jobs, more, nil
}

// Peek implements [jobdriver.Backlog].
func (w *waker) Peek(ctx context.Context, queue string, n int) (jobdriver.Page[core.Option], error) {
	jobs, more, err := w.foresee(ctx, w.table.dialect.peek, queue, n)
	page := jobdriver.Page[core.Option]{More: more}
	for _, job := range jobs {
		page.Jobs = append(page.Jobs, job.Queued)
	}
	page.PutBack = func(ctx context.Context, backs []*core.PutBack) ([]bool, error) { return w.putBack(ctx, jobs, backs) }
	return page, err
}

// snoozeRow is one job for [dialect.snooze].
type snoozeRow struct {
	ID      int64 `json:"id"`
	Attempt int   `json:"attempt"`
	// Was is the marker in the job's waitNote as it was read.
	Was  string   `json:"was"`
	At   string   `json:"at"`
	Soon bool     `json:"soon"`
	Wait waitNote `json:"wait"`
}

func (w *waker) putBack(ctx context.Context, jobs []queuedJob, backs []*core.PutBack) ([]bool, error) {
	if err := w.joinAll(ctx, jobs, backs); err != nil {
		return nil, err
	}
	var rows []snoozeRow
	for i, back := range backs {
		job := jobs[i]
		if back == nil || job.Running {
			continue
		}
		row := snoozeRow{
			ID: job.id, Attempt: job.attempt, Was: job.wait.Marker, Wait: job.wait,
			At: w.table.format(time.Now().Add(back.Delay)), Soon: back.Delay <= shortSnooze,
		}
		row.Wait.Namespace, row.Wait.Lock, row.Wait.Marker = joblock.Name(back.Namespace), joblock.Name(back.Lock), back.Marker
		rows = append(rows, row)
	}
	snoozed, err := w.table.snooze(ctx, rows)
	if err != nil {
		return nil, fmt.Errorf("riverlock: put back jobs: %w", err)
	}
	done := make([]bool, len(jobs))
	for i, job := range jobs {
		_, done[i] = slices.BinarySearch(snoozed, job.id)
	}
	return done, nil
}

// joinAll has the jobs that are to be deferred, and have no place, join their sequences by their ids.
func (w *waker) joinAll(ctx context.Context, jobs []queuedJob, backs []*core.PutBack) error {
	var joining []queuedJob
	for i, back := range backs {
		if back != nil && back.Marker == jobdriver.OrderMarker && jobs[i].Sequence == "" {
			joining = append(joining, jobs[i])
		}
	}
	slices.SortFunc(joining, func(a, b queuedJob) int { return cmp.Compare(a.id, b.id) })
	for _, job := range joining {
		if err := w.sequencer.join(ctx, job.Name, job.id, job.HaltOnFailure); err != nil {
			return err
		}
	}
	return nil
}

// snooze returns the ids of the jobs that it has snoozed, in order.
func (t *table) snooze(ctx context.Context, rows []snoozeRow) ([]int64, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	list, err := json.Marshal(rows)
	if err != nil {
		return nil, err
	}
	if t.dialect.snoozed == "" {
		return queryJSON[[]int64](ctx, t, t.dialect.snooze, string(list))
	}
	if err := t.exec.Exec(ctx, t.dialect.snooze, string(list)); err != nil {
		return nil, err
	}
	return queryJSON[[]int64](ctx, t, t.dialect.snoozed, string(list))
}

// passRow is one job for [dialect.pass]. Without At it is only marked as passed.
type passRow struct {
	ID   int64     `json:"id"`
	At   *string   `json:"at,omitempty"`
	Wait *waitNote `json:"wait,omitempty"`
}

// class is the jobs that River fetches by their times alone.
type class struct {
	queue    string
	priority int
}

// interleave is called before n jobs of a class are woken for their turn. If
// earlier wakes have passed the first of the other ready jobs, it moves n of those ahead.
func (w *waker) interleave(ctx context.Context, c class, n int) error {
	next, err := queryJSON[[]storedRow](ctx, w.table, w.table.dialect.next, c.queue, c.priority, w.table.format(turnCutoff()), n+1)
	// Only the middleware gives a job its time back, and without Configure some kinds may never reach it.
	next = slices.DeleteFunc(next, func(job storedRow) bool { return !w.configured.Load() && !w.guard.HasLocked(job.Queue, job.Kind) })
	if err != nil || len(next) == 0 {
		return err
	}
	if !notesOf(next[0].row()).Passed {
		n = 0
	}
	rows := make([]passRow, min(n+1, len(next)))
	for i := range rows {
		if rows[i].ID = next[i].ID; i < n {
			rows[i].At, rows[i].Wait = new(w.nextAt(false)), &waitNote{ScheduledAt: next[i].row().ScheduledAt}
		}
	}
	list, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	return w.table.exec.Exec(ctx, w.table.dialect.pass, string(list))
}
