package parking

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/jobs/pacing"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

const (
	// maxFallback caps the fallback delay of a job with a long line ahead of it.
	maxFallback = time.Hour
	// placeSlack is how long a parked job's place outlives its fallback delay.
	placeSlack = 5 * time.Minute
	// retryDelay is the least delay of a job that could not get in line.
	retryDelay = time.Second
	// pinnedRetry is the same for a job that stays in its worker.
	pinnedRetry = 250 * time.Millisecond
)

const errHalfTime = store.TransientError("no answer in half of the job's time")

// JobWait is one delivery's way to its locks: whether it waits in its worker or is
// parked, and whom it wakes. It belongs to the delivery's goroutine.
type JobWait struct {
	parker   *Parker
	pacer    pacing.Pacer
	delivery jobdriver.Delivery
	key      string // the job's, in the store
	// locks are in name order, and next is the index of the one that it waits for.
	locks  []jobLock
	next   int
	missed bool // see [store.Result.Missed]

	maxStay time.Duration // for that one
	stayEnd time.Time     // set when it takes a slot
	line    Line
	hasSlot bool
	atTurn  bool // waking it early would only have it parked again
	// room is the lock's [store.Terms.Room], which a job that may be coalesced checks itself.
	room int
	// turnedAway says that the job has only tried its lock, and skipped that it ends unrun.
	turnedAway, skipped bool
}

// NewJobWait returns the wait of one delivery.
func (p *Parker) NewJobWait(d jobdriver.Delivery) *JobWait {
	return &JobWait{parker: p, pacer: p.Pacer(d.Workers), delivery: d, key: Key(d.Job)}
}

// Job returns the job that is delivered.
func (j *JobWait) Job() jobdriver.Job { return j.delivery.Job }

// Skipped reports whether the job is to end unrun, by its policy.
func (j *JobWait) Skipped() bool { return j.skipped }

// Obtain is [session.Session.Obtain] for the job's next lock. If the job is parked, the error
// is a [*jobdriver.PutBack].
func (j *JobWait) Obtain(ctx context.Context, wait session.Wait) (*session.Request, session.Progress, error) {
	j.maxStay = j.pacer.Stay(ctx)
	// A hung store must not use up the job's time, which would cost an attempt.
	if deadline, ok := ctx.Deadline(); ok && !j.delivery.Pinned {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, time.Until(deadline)/2, errHalfTime)
		defer cancel()
	}
	lock := &j.locks[j.next]
	wait.Terms.Job, wait.Terms.About, wait.Exit = j.key, lock.terms.About, j
	switch j.delivery.Policy {
	case jobdriver.PolicySkip:
		wait.Terms.Try = true // a job that has a place was promised its turn, and keeps it
	case jobdriver.PolicyCoalesce:
		// It must join the line, however long, to see whom it can give way to.
		j.room, wait.Terms.Room = wait.Terms.Room, 0
		wait.Terms.About = withType(wait.Terms.About, j.delivery.Type)
	default:
	}
	defer j.freeSlot()

	r, progress, err := j.parker.session.Obtain(ctx, wait)
	if r != nil {
		j.noteMissed(r)
		lock.request = r
		j.next++
	}
	if r != nil && !progress.Queued {
		j.noteIfNew(progress)
	}
	busy, isBusy := errors.AsType[*session.BusyError](err)
	j.turnedAway = isBusy && j.delivery.Policy == jobdriver.PolicySkip && !progress.InLine
	if j.turnedAway {
		j.skipped = j.othersDoTheWork(busy)
	}
	return r, progress, err
}

// othersDoTheWork reports whether what stood in the job's way lets it be skipped.
func (j *JobWait) othersDoTheWork(busy *session.BusyError) bool {
	switch holder := busy.Holder.Entry; {
	case busy.Cause != nil:
		return false
	case holder == nil: // the lock is reserved for a parked job, or only waits for its time
		return busy.Ahead > 0
	default: // an earlier attempt of the same job may be dead
		return holder.Job != j.key
	}
}

func (j *JobWait) noteIfNew(p session.Progress) {
	if p.Earlier == 0 && j.next <= 1 {
		j.pacer.NoteNewJob()
	}
}

func (j *JobWait) noteMissed(r *session.Request) {
	j.missed = j.missed || r.Arrival().Missed
}

func (j *JobWait) freeSlot() {
	if j.hasSlot {
		j.hasSlot = false
		j.pacer.EndWait()
	}
}

// Stay implements [session.Exit].
func (j *JobWait) Stay(ctx context.Context, r *session.Request, p session.Progress) (time.Duration, error) {
	j.noteIfNew(p)
	j.noteMissed(r)
	if j.delivery.Policy == jobdriver.PolicyCoalesce && p.Status.Ahead > 0 && j.coalesce(ctx, r) {
		j.skipped = true
		return 0, &session.BusyError{Ahead: p.Status.Ahead, Full: true}
	}
	if j.room != 0 && p.Earlier == 0 && p.Status.Ahead+1 >= j.room {
		r.End(context.Canceled)
		r.Withdraw()
		return 0, &session.BusyError{Ahead: p.Status.Ahead, Full: true}
	}
	stay := j.stay(r.Lock(), p.Status)
	if stay == 0 {
		return 0, nil
	}
	// After a failure a copy may still arrive, and must not meet a newer place.
	err := j.standByLater(ctx, r)
	if err != nil {
		r.Withdraw()
	}
	return stay, err
}

// stay says how long the job may wait in its worker, and takes a slot for that.
func (j *JobWait) stay(lock string, status store.Status) time.Duration {
	if j.delivery.Pinned {
		return session.Forever
	}
	// Should the worker die meanwhile, the job system would give the job up without its having run.
	j.atTurn = j.delivery.LastAttempt
	paceKnown := status.Ahead == 0 || status.Hold > 0 || j.locks[j.next].isRated()
	near := status.WokenEarly || paceKnown && j.pacer.IsNear(j.expectedWait(status))
	// A time under a rate is for starting, so a job that has one gives it back at once.
	hasTime := slices.ContainsFunc(j.locks[:j.next], jobLock.isRated)
	if j.delivery.LastAttempt || !near || j.pacer.IsFar(status.UntilTurn()) || hasTime {
		return 0
	}
	j.hasSlot = j.hasSlot || j.maxStay > 0 && !j.pacer.IsStalled(lock) && j.pacer.StartWait(status.WokenEarly)
	// Woken ahead again, the jobs that gave way could fill the workers once more while the head of their line has none.
	j.atTurn = status.WokenEarly || !j.hasSlot
	if !j.hasSlot {
		return 0
	}
	j.stayEnd = time.Now().Add(j.maxStay)
	return min(j.pacer.Patience(), j.maxStay)
}

// StayOn implements [session.Exit].
func (j *JobWait) StayOn(r *session.Request) time.Duration {
	if !j.hasSlot || !j.pacer.HasFreeWorker() || j.pacer.IsStalled(r.Lock()) {
		return 0
	}
	return min(j.pacer.Patience(), time.Until(j.stayEnd))
}

// pace is the time between two turns, if holders like l take hold each. It leaves out
// the rate, for which the store allows.
func (l jobLock) pace(hold time.Duration) time.Duration {
	switch {
	case l.terms.Limit != 0:
		return hold / time.Duration(l.terms.Limit/l.terms.Weight)
	case l.isRated():
		return 0
	default:
		return hold // what a reader waits for is a writer
	}
}

func (j *JobWait) expectedWait(status store.Status) time.Duration {
	return max(multiply(j.locks[j.next].pace(status.Hold), status.Ahead+1), status.UntilTurn())
}

// multiply does not overflow.
func multiply(d time.Duration, n int) time.Duration {
	return time.Duration(min(float64(d)*float64(n), float64(store.MaxDuration)))
}

// fallback returns the fallback delay of a job that has the time left to wait. It grows with the time
// that the job has already waited, and so rarely ends twice.
func (p *Parker) fallback(expected, waited, left time.Duration) time.Duration {
	delay := max(p.settings.FallbackDelay, min(max(2*expected, waited), maxFallback))
	return max(min(spread(delay, 0.1), left), 0)
}

// Line returns what the job has learnt of the lock on which it was parked.
func (j *JobWait) Line() Line { return j.line }

// Leave implements [session.Exit]: it parks the job.
func (j *JobWait) Leave(ctx context.Context, r *session.Request, p session.Progress) error {
	if j.hasSlot {
		j.pacer.NoteStall(r.Lock(), j.pacer.Patience())
	}
	settings, status, lock := j.parker.settings, r.View().Status, j.locks[j.next]
	j.line = Line{Length: max(status.Ahead, status.Asleep) + 1, Pace: max(lock.pace(status.Hold), lock.terms.Rate.Interval), Waited: p.Waited}
	if status.Paused {
		j.line.Barred = status.UntilTurn()
	}
	delay := j.parker.fallback(j.expectedWait(status), p.Waited, p.Left)
	op := store.Park{Lock: r.Lock(), ID: r.ID(), Job: j.key, Keep: delay + placeSlack, Grace: settings.Grace, AtTurn: j.atTurn}

	switch parked, err := r.Leave(ctx, op, store.Parked); {
	case parked:
		j.parker.enlist(ctx, indexed{j.delivery.Namespace, op.Lock}, op.Keep, p.Status.Asleep)
		r.Withdraw() // in case a copy of its Acquire is still on the way
		j.standByOthers(ctx, op, p)
		return &jobdriver.PutBack{Lock: op.Lock, Marker: op.ID, Delay: delay}
	case err != nil && ctx.Err() == nil:
		r.Withdraw()
		return putBack(op.ID, err) // with its marker, in case it was parked after all
	default:
		return nil
	}
}

// Recover decides what follows when the job did not start because of err. It
// returns nil if the caller should try for the lock again, and else the outcome.
func (j *JobWait) Recover(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return err
	case j.turnedAway && !errors.Is(err, session.ErrQueueFull):
		j.delivery.Policy = jobdriver.PolicyWait // nobody else is sure to do the work
		return nil
	case !isTransient(err):
		return err
	default:
		return j.parker.Postpone(ctx, j.delivery.Pinned, err)
	}
}

// Postpone is for a job that could not start because of err, by no fault of its own.
// It returns a [*jobdriver.PutBack] or, after a pause, nil if a pinned job should try again.
func (p *Parker) Postpone(ctx context.Context, pinned bool, err error) error {
	switch {
	case !pinned:
		return putBack(p.session.NewID(), err)
	case ctx.Done() == nil && p.session.Closed():
		return err // nothing else would ever end the wait
	}
	if !background.Sleep(ctx, pinnedRetry) {
		return errors.Join(err, session.ContextError(ctx))
	}
	return nil
}

// isTransient reports whether err is no fault of the job's, and may not happen again.
func isTransient(err error) bool {
	for _, target := range []error{
		store.ErrUnavailable, store.ErrRefused, session.ErrQueueFull, session.ErrClosed, session.ErrLost, session.ErrExpired,
	} {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// putBack is for a job that could not get in line.
func putBack(marker string, cause error) *jobdriver.PutBack {
	return &jobdriver.PutBack{Marker: marker, Delay: spread(retryDelay, 2), Cause: cause}
}

// spread adds up to a share of d at random, so that jobs do not all return at once.
func spread(d time.Duration, share float64) time.Duration {
	return d + time.Duration(rand.Float64()*share*float64(d))
}
