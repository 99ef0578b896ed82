package riverlock

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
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

// working is a job that a client has handed to a worker.
type working struct {
	middleware *Middleware
	*schemaState

	job    *rivertype.JobRow
	client workingClient
}

// prepare describes the job for the parker. An error is the delivery's result.
func (w working) prepare(ctx context.Context, n notes) (jobdriver.Delivery, error) {
	m, d := w.middleware, describe(w.middleware.guard, w.job)
	d.Workers = workersOf(ctx, w.job.Queue)
	if w.sequencer != nil {
		w.sign(ctx, signEvery) // first, since no rescue makes up for a crash before it
	}
	select {
	case <-w.ready:
	case <-time.After(startupWait):
		return d, river.JobSnooze(startupWait)
	case <-ctx.Done():
		return d, notStarted(ctx, ctx.Err())
	}
	// That alone proves nothing, since a search path may lead to the same table.
	if w.client.Schema() != w.table.schema {
		w.isInTable(ctx) // it warns
	}
	w.moveCancellation(ctx, n.ParkedCancel, parkedCancelKey, cancelKey)
	if err := w.restoreTime(ctx, n.Wait.ScheduledAt); err != nil || w.sequencer == nil {
		return d, err
	}
	// In another application's table, the job's id could be that of another job.
	if !w.isInTable(ctx) {
		if name, _ := m.guard.Name(ctx, w.job); name != "" {
			return d, river.JobSnooze(startupWait)
		}
		return d, nil
	}
	w.statements.warnIfUnindexed(ctx)
	return w.describeOrder(ctx, d, n), nil
}

// keepOrder is for a delivery that ends before its job has joined the sequence name. Later jobs might
// not find it, so River stores its place along with the outcome.
func (w working) keepOrder(ctx context.Context, n notes, name string) {
	if name == "" || n.Owner != "" { // it has a place, or has had one and goes to the back
		return
	}
	for key, value := range w.middleware.place(name, strconv.FormatInt(w.job.ID, 10)) {
		_ = river.MetadataSet(ctx, key, value) // a client's worker has what that needs
	}
}

// describeOrder adds to d what the ordered policies need.
func (w working) describeOrder(ctx context.Context, d jobdriver.Delivery, n notes) jobdriver.Delivery {
	m := w.middleware
	if isOwner(n.Owner, w.job.Kind, w.job.ID) {
		d.Sequence = string(n.Order)
	}
	w.write(ctx, "could not look for ordered jobs under another namespace", func(ctx context.Context, job *rivertype.JobRow) error {
		return w.sequencer.adopt(ctx, job, d.Sequence != "" && n.Space != nil && *n.Space != spaceFor(m.settings.Namespace))
	})
	if d.Sequence != "" && w.joinEarlier(ctx, d) != nil {
		d.Sequence = "" // so it joins again, which looks for them too
	}
	var hooked bool
	if d.Verdict, hooked = verdictOf(ctx, w.client, w.job); !hooked {
		m.misconfigured.Warn("each ordered job waits until River has stored the outcome of the one before: " +
			"pass the client's Config through Middleware.Configure, after you have set its ErrorHandler and Logger")
	}
	return d
}

// joinEarlier is for a job that has its place. It may have got that with no look for earlier jobs, as from its insert.
func (w working) joinEarlier(ctx context.Context, d jobdriver.Delivery) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return w.sequencer.joinEarlier(ctx, jobdriver.OrderedJob{Lock: d.Sequence, Queue: d.Queue, ID: d.ID, HaltOnFailure: d.HaltOnFailure})
}

func (w working) isInTable(ctx context.Context) bool {
	return w.setup.hasJob(ctx, w.client.Schema(), w.job)
}

// restoreTime gives a job that was parked the ScheduledAt that it had before.
func (w working) restoreTime(ctx context.Context, original time.Time) error {
	if original.IsZero() || original.Equal(w.job.ScheduledAt) { // as a middleware further out leaves it
		return nil
	}
	w.job.ScheduledAt = original
	if w.write(ctx, "could not restore a job's scheduled_at", w.table.restore) {
		return nil
	}
	return annotate(river.MetadataSet(ctx, waitKey, nil))
}

func (w working) snooze(ctx context.Context, d jobdriver.Delivery, n notes, out joblock.Outcome) error {
	place := out.Place
	wait := waitNote{
		Namespace: joblock.Name(place.Namespace), Lock: joblock.Name(place.Lock), Marker: place.Marker, Depth: place.Depth,
		ScheduledAt: w.job.ScheduledAt,
	}
	// A snooze refunds the attempt.
	err := errors.Join(river.MetadataSet(ctx, markKey, mark(place.Marker, w.job.Attempt-1)), river.MetadataSet(ctx, waitKey, wait))
	if err != nil {
		return annotate(err)
	}
	w.moveCancellation(ctx, cmp.Or(n.CancelledAt, n.ParkedCancel), cancelKey, parkedCancelKey)
	w.write(ctx, "could not refund a parked job's attempt ahead of its snooze", w.table.refund)
	w.parker.Throttle(ctx, d)
	return river.JobSnooze(max(out.PutBack.Delay, 0))
}

// moveCancellation moves the time of a cancellation that came before the job's fetch, if one did, to another field.
// Older Rivers leave it on a job that an operator retries, and would cancel that job for a park.
func (w working) moveCancellation(ctx context.Context, at *json.RawMessage, from, to string) {
	if at != nil {
		w.write(ctx, "could not move the mark of a job's earlier cancellation", func(ctx context.Context, job *rivertype.JobRow) error {
			return w.table.exec.Exec(ctx, w.table.dialect.rename, job.ID, from, to, string(*at))
		})
	}
}

// write updates the job's row, and reports whether it did. The job does not depend on it, so a
// failure is only logged.
func (w working) write(ctx context.Context, failure string, update func(context.Context, *rivertype.JobRow) error) bool {
	if !w.isInTable(ctx) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	err := update(ctx, w.job)
	if err != nil {
		w.middleware.log.Warn(failure, zap.Int64("job", w.job.ID), zap.Error(err))
	}
	return err == nil
}
