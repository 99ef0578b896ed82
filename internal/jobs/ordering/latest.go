package ordering

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
)

// Under PolicyLatest and PolicyReplace, jobs give way to a later one of their type, their successor. Each
// delivery sweeps its sequence: it picks the successor, and skips all the jobs that give way to it.

const (
	// A job's maximum delay is by default delayFactor times its own, and at least minMaxDelay.
	delayFactor, minMaxDelay = 10, 5 * time.Second
	// deadlineMargin is how long a successor with a deadline must have left. asynq can take
	// 5 s to notice that a task is due, and then has to deliver it.
	deadlineMargin = 7 * time.Second
)

// sweep reports whether the delivered job is skipped, and whether any other was. front is the
// start of its sequence. After a failure the job runs, since a run too many does less harm than none.
func (t *turn) sweep(ctx context.Context, front []Job, holdsLock bool) (superseded, changed bool) {
	d := &t.delivery
	if !d.Policy.Supersedes() {
		return false, false
	}
	t.orderer.latest.Store(d.Type, d.MaxDelay)
	if len(front) == 1 {
		return false, false
	}
	return t.orderer.sweep(ctx, t.sweeper(holdsLock))
}

func (t *turn) sweeper(holdsLock bool) sweeper {
	s := sweeper{t.job, t.delivery.MaxDelay, holdsLock}
	if len(t.front) > 0 {
		s.RunBy = t.front[0].RunBy // the job system forgets it when the work begins, but a cancelled job passes it on
	}
	return s
}

// sweepSleeping is for a sequence that has come to rest with the given front. If its first job waits
// for its time, the later ones may be deferred, and so no delivery would have it give way to them.
func (o *Orderer) sweepSleeping(ctx context.Context, front []Job) {
	if len(front) < 2 || front[0].State != jobdriver.Scheduled {
		return
	}
	first := front[0]
	stored, isLatest := o.latest.Load(first.Type)
	if !isLatest {
		return
	}
	maxDelay, _ := stored.(time.Duration)
	if _, changed := o.sweep(ctx, sweeper{Job{Lock: first.Lock, Type: first.Type}, maxDelay, false}); changed {
		o.watch(first)
	}
}

// sweeper is the delivery on whose behalf a sequence is swept. Without one, it has no ID.
type sweeper struct {
	Job
	MaxDelay  time.Duration
	holdsLock bool
}

func (s sweeper) is(job Job) bool { return isDelivered(s.Job)(job) }

// sweep reports whether the delivered job gives way, and whether others do.
func (o *Orderer) sweep(ctx context.Context, s sweeper) (superseded, changed bool) {
	// The deliveries of a burst would otherwise each read and skip the same jobs. They enter in no order.
	leave, left := o.sweeps.Enter(s.Lock)
	for leave == nil {
		<-left
		leave, left = o.sweeps.Enter(s.Lock)
	}
	defer leave()
	jobs, err := o.listAll(ctx, s.Lock)
	if err != nil {
		return false, false
	}
	successor, skipped := s.plan(jobs, time.Now())
	if len(skipped) == 0 {
		return false, false
	}
	// This comes first, or a crash would start the maximum delay anew.
	if o.step(ctx, func(ctx context.Context) error { return o.sequencer.Promise(ctx, successor) }) != nil {
		return false, false
	}
	if i := slices.IndexFunc(skipped, s.is); i >= 0 {
		// Whatever the job system makes of this delivery, the successor does the work.
		o.succeed(ctx, skipped[i])
		superseded, skipped = true, slices.Delete(skipped, i, i+1)
	}
	for batch := range slices.Chunk(skipped, batchSize) {
		var done []Job
		err := o.step(ctx, func(ctx context.Context) (err error) {
			done, err = o.sequencer.Skip(ctx, batch)
			return err
		})
		for _, job := range done {
			o.all.reporter.Skipped(job.Lock, o.identify(job))
		}
		if err != nil {
			break
		}
	}
	return superseded, len(skipped) > 0
}

func (o *Orderer) listAll(ctx context.Context, name string) (jobs []Job, _ error) {
	for after := (*Job)(nil); ; after = &jobs[len(jobs)-1] {
		page, err := o.list(ctx, name, after, batchSize)
		if jobs = append(jobs, page...); err != nil || len(page) < batchSize {
			return jobs, err
		}
	}
}

// plan returns the successor, with its new RunBy and MustRun, and the jobs that give way to it.
func (s sweeper) plan(jobs []Job, now time.Time) (successor Job, skipped []Job) {
	var (
		yielding []Job     // those so far that can give way
		runBy    time.Time // the earliest end of their maximum delays
		blocked  bool      // one so far will run first, for a time that nobody knows
	)
	for i, job := range slices.DeleteFunc(jobs, isOver) {
		if job.Type != s.Type {
			blocked = true
			continue
		}
		if s.is(job) {
			job.RunBy = earlier(job.RunBy, s.RunBy)
		}
		due := dueAt(job, now)
		inTime := !due.After(runBy) || !due.After(now)
		if len(yielding) > 0 && inTime && s.canSucceed(job, now, blocked) {
			successor, skipped = job, yielding
			successor.RunBy = earlier(runBy, job.RunBy)
			// Behind a job that still runs, a newer one may yet come, and should take its place.
			successor.MustRun = job.MustRun || !blocked && !now.Before(successor.RunBy)
		}
		if s.canYield(job) {
			yielding = append(yielding, job)
			runBy = earlier(runBy, earlier(job.RunBy, due.Add(s.maxDelay(job))))
			continue
		}
		// A running job that is not first only waits, and gives way by its own sweep.
		blocked = blocked || i == 0 || job.State != jobdriver.Running
		if job.State == jobdriver.Running && !job.MustRun {
			runBy = earlier(runBy, job.RunBy) // it has one only until its work begins
		}
	}
	return successor, skipped
}

// canYield reports whether a job has not started, or waits for a retry.
func (s sweeper) canYield(job Job) bool {
	started := job.State == jobdriver.Running && !s.is(job)
	return !started && job.State != jobdriver.Failed && (!job.MustRun || job.HasFailed)
}

// canSucceed reports whether a job is sure to start later, unless an operator removes it.
func (s sweeper) canSucceed(job Job, now time.Time, blocked bool) bool {
	switch {
	case job.HasFailed, job.State == jobdriver.Scheduled && job.At.IsZero():
		return false
	case job.State == jobdriver.Running && !s.is(job) && !s.holdsLock:
		// It mostly waits for its turn. But it may be at work, if it was committed before the
		// earlier jobs, and only the lock rules that out.
		return false
	case job.Deadline.IsZero():
		return true
	default:
		latestStart := job.Deadline.Add(-deadlineMargin)
		return !blocked && latestStart.After(now) && latestStart.After(job.At)
	}
}

func (s sweeper) maxDelay(job Job) time.Duration {
	const longest = 365 * 24 * time.Hour // keeps the product from overflowing
	return cmp.Or(s.MaxDelay, max(delayFactor*min(job.Delay, longest), minMaxDelay))
}

// dueAt returns when a job is due, or was.
func dueAt(job Job, now time.Time) time.Time { return cmp.Or(job.At, earlier(job.Due, now)) }

// earlier takes the zero time for none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
