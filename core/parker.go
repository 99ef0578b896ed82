package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/lockopt"
	"github.com/queuedlock/qlock/internal/ordering"
	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/session"
)

// Job identifies a job of some job system. It names the job's place in line
// across all its deliveries.
type Job struct {
	// Namespace names one installation of the job system.
	Namespace string
	// Queue and ID are the job system's own names for the job.
	Queue, ID string
}

// Policy says what a job does when its lock is busy.
type Policy int

// The policies. A skipped job ends as done, and raises [EventSkipped].
const (
	// PolicyWait takes a place in line. It is the default.
	PolicyWait = Policy(parking.PolicyWait)
	// PolicySkip skips the job, unless an earlier attempt of the same job is
	// what holds the lock.
	PolicySkip = Policy(parking.PolicySkip)
	// PolicyCoalesce skips the job if one of its own type waits ahead of it and
	// can still run, leaving the work to that one. Otherwise it takes a place in line.
	PolicyCoalesce = Policy(parking.PolicyCoalesce)
	// PolicyOrdered starts the job only when all that were enqueued before it under
	// its lock's name are finished for good. It then takes a place in line.
	PolicyOrdered = PolicyCoalesce + 1
	// PolicyLatest is PolicyOrdered, but a job that has not started, or waits for a retry, is
	// skipped for a later one of its own type and name. A maximum delay bounds how long a
	// run is so put off.
	PolicyLatest = PolicyCoalesce + 2
)

// Delivery is one handing of a job to a worker.
type Delivery struct {
	// Queue and ID identify the job within its namespace.
	Queue, ID string
	// Namespace is the [PutBack.Namespace] of a job that comes back from a park, and
	// otherwise empty.
	Namespace string
	// Type is the kind of work. [PolicyCoalesce] and [PolicyLatest] leave a
	// job's work only to another of the same type.
	Type   string
	Policy Policy
	// Pinned says that the job cannot be put back. It waits in its worker,
	// through outages too. It does not wait there for earlier jobs, and so gets a
	// [PutBack] with [OrderMarker] all the same.
	Pinned bool
	// LastAttempt says that a crash would end the job for good, so that it must not wait in
	// its worker at all.
	LastAttempt bool

	// The rest is for the ordered policies.

	// HaltOnFailure has a job that fails for good hold up the later ones, until it is retried
	// with success or deleted.
	HaltOnFailure bool
	// MaxDelay bounds how long [PolicyLatest] puts off a run. Zero is the default.
	MaxDelay time.Duration
	// Sequence is the lock name that is stored with the job, if any.
	Sequence string
	// Failures is the job's [jobdriver.Job.Failures] when it was handed to the worker.
	Failures int
	// Verdict yields once, when all middleware has returned and the job system is done with
	// the delivery. The job keeps its lock until its outcome is known.
	Verdict <-chan jobdriver.Verdict
}

// PutBack is the error with which [Parker.Do] asks for a job to be returned to
// its queue, at no cost in attempts. The job's function has not run, or has returned
// [PauseFor].
type PutBack struct { //nolint:errname // it is an instruction more than a failure
	// Marker must be stored with the job, for the [Waker] to compare. It is
	// short, and has only digits, lower-case letters and dots.
	Marker string
	// Lock is the name of the lock that the job waits for. Stored with the job, it lets a later
	// delivery that wants another lock call [Parker.Forget].
	Lock string
	// Namespace must be stored with the job too, for its next [Delivery].
	Namespace string
	// Delay is when to deliver the job again if nothing wakes it.
	Delay time.Duration
	// Cause is nil if the job is parked. Otherwise it says why the job could
	// not get in line, such as an outage. PutBack does not unwrap to it.
	Cause error
}

// Error implements error.
func (p *PutBack) Error() string {
	if p.Cause != nil {
		return fmt.Sprintf("qlock: put back as %s: %v", p.Marker, p.Cause)
	}
	if p.Marker == OrderMarker {
		return "qlock: deferred behind earlier jobs"
	}
	return "qlock: parked as " + p.Marker
}

func newPutBack(name string, d Delivery, back *parking.PutBackError) *PutBack {
	return &PutBack{Marker: back.Marker, Lock: cmp.Or(back.Lock, name), Namespace: d.Namespace, Delay: back.Delay, Cause: back.Cause}
}

// Parker runs the jobs of one job system under locks, and parks those whose
// turn is not near: such a job keeps its place in line, goes back to its own
// queue, and is woken shortly before its turn. To support a job system, write
// its [Waker], and a middleware that calls [Parker.Do] and honours a [PutBack].
type Parker struct {
	client   *Client
	system   jobSystem
	parker   *parking.Parker
	orderer  *ordering.Orderer // nil unless the waker is a jobdriver.Sequencer
	slotsSet bool              // WithWaitSlots was given
}

// NewParker returns a parker for the jobs of the installation namespace. Until it or
// the client is closed, it wakes that namespace's jobs and tends their locks, so
// that they move on even if every process that parked them is gone. If waker
// is a [jobdriver.Sequencer], it tends the sequences too.
func (c *Client) NewParker(namespace string, waker Waker, opts ...ParkOption) (*Parker, error) {
	settings, err := newParkSettings(opts)
	switch {
	case err != nil:
		return nil, err
	case !isNamespace(namespace):
		return nil, errNamespace
	case waker == nil:
		return nil, invalid("the waker is nil")
	}
	p := &Parker{client: c, system: jobSystem{c, waker}, slotsSet: settings.slotsSet}
	p.parker = c.router.NewParker(namespace, p.system, settings.timing)
	if sequencer, ok := waker.(jobdriver.Sequencer); ok {
		p.orderer = ordering.New(ordering.Config{
			Session: c.session, Parker: p.parker, Signals: &c.signals, Sequencer: sequencer, Reporter: c.handler, Lead: settings.timing.Lead,
			Others: p.otherSequencers,
		})
		c.ordered.Store(p, sequencer)
	}
	return p, nil
}

var errNamespace = invalid("a namespace has 1 to %d bytes", MaxNameLen)

func isNamespace(text string) bool { return text != "" && len(text) <= MaxNameLen }

// SetNamespace replaces the namespace, for a middleware that learns it later. The parker goes on
// waking the jobs that are parked under the earlier one.
func (p *Parker) SetNamespace(namespace string) error {
	if !isNamespace(namespace) {
		return errNamespace
	}
	p.parker.SetNamespace(namespace)
	return nil
}

// Close ends the parker's background work, as closing its client does.
func (p *Parker) Close() {
	defer p.parker.Close()
	if p.orderer != nil {
		p.parker.Stop()
		p.orderer.Flush()
		p.client.ordered.Delete(p)
	}
}

// SetWaitSlots replaces the default of [WithWaitSlots], for a middleware that
// learns the number of workers later. If that option was given, it stands.
func (p *Parker) SetWaitSlots(n int) {
	if !p.slotsSet {
		p.parker.SetSlots(max(n, 0))
	}
}

// unattended is for every job, since neither a put-back's cause nor the end of a lease
// under a handler that succeeds is returned as an error.
var unattended = lockopt.Unattended[Option]()

// Do is [Client.Do] for a job. It differs in these ways:
//
//   - If fn does not start because the job was parked or evicted, the store is
//     unavailable or refuses it, the line is full or the client is closed, the
//     error is a [*PutBack].
//   - If the job is skipped by its policy, Do returns nil.
//   - If an ordered job is not first, the error is a [*PutBack]. If its success is
//     already on record, the error is [ErrSucceeded]. If its fn returns nil, its locks are
//     freed only once the job system has the outcome.
//   - If fn returns nil, so does Do, even if the lease ended first. Running the
//     job again would only repeat its work.
//   - If fn returns [PauseFor], the error is a [*PutBack].
//   - With [WithAlso], a parked job holds none of its locks, and keeps its rank in each.
//     That works with [PolicyWait] and the ordered policies, whose order is by name alone.
//   - With WithAlso and PolicyWait, name may be empty. The job then takes only the further
//     locks, and the first of them names its lease.
//   - [WithWait] bounds the job's whole time in line, parked time included.
func (p *Parker) Do(ctx context.Context, name string, d Delivery, fn func(ctx context.Context) error, opts ...Option) error {
	if !isNamespace(d.Namespace) {
		d.Namespace = ""
	}
	d.Namespace = p.parker.Adopt(d.Namespace)
	var o options
	switch err := p.client.resolve(&o, opts, unattended); {
	case err != nil:
		return err
	case fn == nil:
		return invalid("the function to run is nil")
	case d.ID == "":
		return invalid("the job's id is empty")
	case d.Policy < PolicyWait || d.Policy > PolicyLatest:
		return invalid("unknown policy %d", d.Policy)
	case len(o.also) > 0 && (d.Policy == PolicySkip || d.Policy == PolicyCoalesce):
		return invalid(parking.AlsoRefusal)
	case name == "" && (len(o.also) == 0 || d.Policy != PolicyWait):
		return checkName(name)
	case d.Policy >= PolicyOrdered:
		return p.doInOrder(ctx, name, d, fn, &o)
	}
	release, err := p.hold(ctx, name, d, fn, &o)
	if release != nil {
		release()
	}
	return err
}

// hold runs a job under its lock, by a policy that is about the lock alone. If fn succeeds, the
// lock stays held until release is called. Otherwise release is nil.
func (p *Parker) hold(ctx context.Context, name string, d Delivery, fn func(context.Context) error, o *options) (release func(), _ error) {
	wait := p.parker.NewJobWait(parking.Delivery{
		Job:  parking.Job{Namespace: d.Namespace, Queue: d.Queue, ID: d.ID},
		Type: d.Type, Policy: parking.Policy(d.Policy), Pinned: d.Pinned, LastAttempt: d.LastAttempt,
	})
	names := mainNames(name)
	name, _ = o.naming(names)
	for {
		call := p.client.newCall(ctx, o, wait)
		lease, err := call.leaseForDo(names)
		var back *parking.PutBackError
		switch {
		case err == nil:
			if release, back, err = call.runJob(name, lease, fn); back == nil {
				return release, err
			}
			err = afterPause(ctx, back, d.Pinned)
		case wait.Skipped():
			wait.Abandon()
			return nil, nil
		default:
			err = wait.Recover(ctx, err)
		}
		if back, ok := errors.AsType[*parking.PutBackError](err); ok {
			return nil, newPutBack(name, d, back)
		}
		if err != nil {
			wait.Abandon()
			return nil, err
		}
	}
}

// runJob runs fn under lease, or unlocked if that is nil. It returns release if fn succeeds, and
// else releases the lease itself. If fn has one of the job's locks paused, it returns the put-back
// for that.
func (k *call) runJob(name string, lease *Lease, fn func(context.Context) error) (release func(), back *parking.PutBackError, err error) {
	ctx, free := k.trace.ctx, func() (cause error) { return nil }
	if lease != nil {
		lease.turn = k.job.BeginTurn()
		ctx, free = lease.work, func() (cause error) {
			defer lease.turn.End()
			cause, _ = lease.release(k.trace.ctx) // one that the store has not confirmed is no fault of the job's
			return cause
		}
	}
	defer func() {
		if release == nil {
			err = withCause(err, free())
		}
	}()
	if err = fn(ctx); err == nil {
		if lease != nil {
			lease.noticeEnd()
			lease.stopWork(context.Canceled)
		}
		return func() { _ = free() }, nil, nil
	}
	if pause, ok := errors.AsType[*pauseError](err); ok && k.job.Has(cmp.Or(pause.name, name)) {
		if back = k.job.Pause(ctx, cmp.Or(pause.name, name), pause.length); back.Cause == nil {
			k.trace.report(Event{Kind: EventPaused, Name: back.Lock, RequestID: back.Marker, Pause: pause.length})
		}
	}
	return nil, back, err
}

// afterPause returns back or, for a job that cannot be put back, nil once that should
// ask for its locks again.
func afterPause(ctx context.Context, back *parking.PutBackError, pinned bool) error {
	switch {
	case !pinned:
		return back
	case back.Cause == nil, background.Sleep(ctx, back.Delay):
		return nil
	default:
		return errors.Join(back.Cause, session.ContextError(ctx))
	}
}

// Forget gives up the place of a job that was parked, but came back wanting
// another lock or none, so that the jobs behind it need not wait for it. It does
// nothing unless the place still has the job's Marker, and does not block. An empty
// namespace is the parker's.
func (p *Parker) Forget(job ParkedJob) {
	// The marker comes from the job's record, which others can write to.
	if checkName(job.Lock) == nil && session.IsID(job.Marker) {
		p.parker.Forget(parking.Place{Job: parking.Job(job.Job), Marker: job.Marker, Lock: job.Lock})
	}
}
