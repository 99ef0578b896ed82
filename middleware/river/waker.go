package riverlock

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river/rivertype"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/joblookup"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// River fetches by scheduled_at, so a woken job is backdated to pass the
// backlog. One that is woken for its turn also passes those woken in bulk.
const (
	turnHeadStart = 365 * 24 * time.Hour
	bulkHeadStart = turnHeadStart / 2
)

// turnCutoff is the time before which a job's scheduled_at shows that it was woken for its turn.
func turnCutoff() time.Time { return time.Now().Add(-(turnHeadStart + bulkHeadStart) / 2) }

type waker struct {
	table *table
	setup *setup
	guard *joblock.Guard[*rivertype.JobRow]
	// firstNamespace is that of [schemaState].
	firstNamespace *string
	configured     *atomic.Bool // as in Middleware
	sequencer      *sequencer   // nil unless the policy is an ordered one

	mu     sync.Mutex
	lastAt time.Time
}

var _ jobdriver.Checker = (*waker)(nil)

// Wake implements [jobdriver.Waker]. It reads before it writes because the driver
// reports no row counts. The write checks each job again.
func (w *waker) Wake(ctx context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	rows, err := w.read(ctx, jobs...)
	if err != nil {
		return nil, err
	}
	results := make([]jobdriver.WakeResult, len(jobs))
	var due []int
	for i, job := range jobs {
		row := rows[i]
		if results[i] = verdict(row); results[i] != jobdriver.WakeDone {
			continue
		}
		switch notes := notesOf(row); {
		case notes.Mark == mark(job.Marker, row.Attempt):
			due = append(due, i)
		case !isParked(row, notes) && notes.Wait.Marker != job.Marker && job.Marker != jobdriver.OrderMarker:
			results[i] = jobdriver.WakeLater // a look-ahead gives a job its place first, and then snoozes it
		}
	}
	if len(due) == 0 {
		return results, nil
	}
	w.interleaveAll(ctx, jobs, rows, due)
	var batch []wakeRow
	var queues []string
	for _, i := range due {
		job, row := jobs[i], rows[i]
		batch = append(batch, wakeRow{ID: row.ID, Marker: job.Marker, At: w.nextAt(job.Bulk), Wait: complete(notesOf(row).Wait, job)})
		queues = append(queues, row.Queue)
	}
	if err := w.table.wake(ctx, batch, queues); err != nil {
		return nil, fmt.Errorf("riverlock: wake jobs: %w", err)
	}
	return results, nil
}

// interleaveAll calls interleave for the jobs with the indexes due. A failure must not stop their wakes.
func (w *waker) interleaveAll(ctx context.Context, jobs []jobdriver.ParkedJob, rows []*rivertype.JobRow, due []int) {
	counts := map[class]int{}
	for _, i := range due {
		if !jobs[i].Bulk {
			counts[class{rows[i].Queue, rows[i].Priority}]++
		}
	}
	for c, n := range counts {
		if err := w.interleave(ctx, c, n); err != nil && ctx.Err() == nil {
			w.setup.log.Warn("could not let new jobs go between woken ones", zap.Error(err))
		}
	}
}

// WillRun implements [jobdriver.Checker].
func (w *waker) WillRun(ctx context.Context, job jobdriver.ParkedJob) (bool, error) {
	rows, err := w.read(ctx, job)
	if err != nil {
		return false, err
	}
	// A running job whose cancellation was asked for is cancelled when it ends.
	return verdict(rows[0]) != jobdriver.WakeGone && notesOf(rows[0]).CancelledAt == nil, nil
}

// read returns each job's row, or nil for a job that no longer exists.
func (w *waker) read(ctx context.Context, jobs ...jobdriver.ParkedJob) ([]*rivertype.JobRow, error) {
	wrong, suspect := w.setup.doubts()
	if wrong {
		return nil, errWrongTable
	}
	ids := make([]int64, len(jobs))
	for i, job := range jobs {
		ids[i] = parseID(job.ID)
	}
	byID, err := w.table.read(ctx, ids...)
	if err != nil {
		return nil, fmt.Errorf("riverlock: read parked jobs: %w", err)
	}
	rows := make([]*rivertype.JobRow, len(jobs))
	for i, id := range ids {
		if rows[i] = byID[id]; rows[i] == nil && suspect {
			return nil, errWrongTable // where every job would look deleted
		}
	}
	return rows, nil
}

// parseID returns 0, which no job has, for a text that is no id.
func parseID(text string) int64 {
	id, _ := strconv.ParseInt(text, 10, 64)
	return id
}

func verdict(row *rivertype.JobRow) jobdriver.WakeResult {
	if row == nil {
		return jobdriver.WakeGone
	}
	switch row.State {
	case rivertype.JobStateRunning:
		return jobdriver.WakeLater // River writes a snooze some time after the worker returns
	case rivertype.JobStateScheduled, rivertype.JobStateAvailable:
		if isParked(row, notesOf(row)) || !row.ScheduledAt.After(time.Now()) {
			return jobdriver.WakeDone
		}
		return jobdriver.WakeGone // its own snooze, or a short retry delay
	case rivertype.JobStateCancelled, rivertype.JobStateCompleted, rivertype.JobStateDiscarded,
		rivertype.JobStateRetryable, rivertype.JobStatePending:
		return jobdriver.WakeGone
	default:
		return jobdriver.WakeDone
	}
}

// complete supplies the note of a job that was parked with a mark alone, as some
// releases do. Its ScheduledAt is lost, and when it joined the line is the nearest.
func complete(wait waitNote, job jobdriver.ParkedJob) waitNote {
	if wait.Marker == job.Marker {
		return wait
	}
	return waitNote{Lock: joblock.Name(job.Lock), Marker: job.Marker, ScheduledAt: job.Since}
}

// nextAt returns a scheduled_at that sorts after all those it gave before with
// the same head start.
func (w *waker) nextAt(bulk bool) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastAt = w.lastAt.Add(w.table.tick)
	if now := time.Now().Truncate(w.table.tick); now.After(w.lastAt) {
		w.lastAt = now
	}
	if bulk {
		return w.table.format(w.lastAt.Add(-bulkHeadStart))
	}
	return w.table.format(w.lastAt.Add(-turnHeadStart))
}

// Find implements [jobdriver.Finder].
func (w *waker) Find(ctx context.Context, id string) ([]jobdriver.StoredJob, error) {
	return joblookup.River{Schema: w.table.schema, Query: joblookup.QueryOn(w.table.exec.QueryRow), SQLite: w.table.database == sqlite}.Find(ctx, id)
}
