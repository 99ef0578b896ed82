package core

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/jobs/lookahead"
	"github.com/queuedlock/qlock/internal/jobs/ordering"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/lockopt"
	"github.com/queuedlock/qlock/internal/session"
)

// Policy says what a job does when its lock is busy.
type Policy = jobdriver.Policy

// The policies. A skipped job ends as done, and raises [EventSkipped].
const (
	// PolicyWait takes a place in line. It is the default.
	PolicyWait = jobdriver.PolicyWait
	// PolicySkip skips the job, unless an earlier attempt of the same job is
	// what holds the lock.
	PolicySkip = jobdriver.PolicySkip
	// PolicyCoalesce skips the job if one of its own type waits ahead of it and
	// can still run, leaving the work to that one. Otherwise it takes a place in line.
	PolicyCoalesce = jobdriver.PolicyCoalesce
	// PolicyOrdered starts the job only when all that were enqueued before it under
	// its lock's name are finished for good. It then takes a place in line.
	PolicyOrdered = jobdriver.PolicyOrdered
	// PolicyLatest is PolicyOrdered, but a job that has not started, or waits for a retry, is
	// skipped for a later one of its own type and name. A maximum delay bounds how long a
	// run is so put off.
	PolicyLatest = jobdriver.PolicyLatest
	// PolicyReplace is PolicyLatest, and also cancels the running job with [ErrSuperseded] once a
	// later one of its type is due. Unless its handler then returns nil, that job is skipped. A job
	// that runs because the maximum delay has passed is not cancelled.
	PolicyReplace = jobdriver.PolicyReplace
)

// PutBack is the error with which a job is returned to its queue to wait, at no cost in attempts.
type PutBack = jobdriver.PutBack //nolint:errname // it is an instruction more than a failure

// Parker runs the jobs of one job system under locks, and parks those whose
// turn is not near: such a job keeps its place in line, goes back to its own
// queue, and is woken shortly before its turn. It is for the authors of middlewares,
// who start with package [jobdriver].
type Parker struct {
	client  *Client
	parker  *parking.Parker
	orderer *ordering.Orderer // nil unless the waker is a jobdriver.Sequencer
	scanner *lookahead.Scanner
	// removeFinder is nil unless the waker is a jobdriver.Finder.
	removeFinder func()
}

// NewParker returns a parker for the jobs of a namespace. Until it or the client is
// closed, it wakes those jobs and checks their locks, so that they move on even if
// every process that parked them is gone. If waker is a [jobdriver.Sequencer], it
// checks the sequences too. If it is a [jobdriver.Backlog], it looks ahead in the queues.
func (c *Client) NewParker(namespace string, waker jobdriver.Waker, opts ...ParkOption) (*Parker, error) {
	settings, err := newParkSettings(opts)
	switch {
	case err != nil:
		return nil, err
	case !isNamespace(namespace):
		return nil, errNamespace
	case waker == nil:
		return nil, invalid("the waker is nil")
	}
	p := &Parker{client: c, parker: c.router.NewParker(namespace, waker, settings)}
	if sequencer, ok := waker.(jobdriver.Sequencer); ok {
		p.orderer = c.orderers.New(p.parker, sequencer)
	}
	if finder, ok := waker.(jobdriver.Finder); ok {
		p.removeFinder = c.finders.Add(finder)
	}
	p.scanner = lookahead.New(c.session, p.parker, p.peekIn(waker), p.orderer.Advance, c.misconfigured)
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
	if p.removeFinder != nil {
		p.removeFinder()
	}
	if p.orderer != nil {
		p.orderer.Close()
	}
	p.parker.Close()
}

// unattended is for every job, since neither a put-back's cause nor the end of a lease
// under a handler that succeeds is returned as an error.
var unattended = lockopt.Unattended[Option]()

// Do is [Client.Do] for a job. It differs in these ways:
//
//   - If fn does not start because the job was parked or evicted, the store is
//     unavailable or refuses it, the line is full or the client is closed, the
//     error is a [*PutBack].
//   - If the job is skipped by its policy, Do returns nil. Under [PolicyReplace], fn may have run and failed.
//   - If an ordered job is not first, the error is a [*PutBack]. If its success is
//     already on record, the error is [jobdriver.ErrSucceeded]. If its fn returns nil, its locks are
//     freed only once the job system has the outcome.
//   - If fn returns nil, so does Do, even if the lease ended first. Running the
//     job again would only repeat its work.
//   - If fn returns [PauseFor], the error is a [*PutBack].
//   - With [WithAlso], a parked job holds none of its locks, and keeps its rank in each.
//     In a further lock, jobs take turns by their names.
//     That works with [PolicyWait] and the ordered policies, whose order is by name alone.
//   - With WithAlso and PolicyWait, name may be empty. The job then takes only the further
//     locks, and the first of them names its lease.
//   - [WithWait] bounds the job's whole time in line, parked time included.
func (p *Parker) Do(
	ctx context.Context, name string, d jobdriver.Delivery, fn func(ctx context.Context) error, opts ...Option,
) error {
	var o options
	if err := p.prepare(&o, name, &d, opts); err != nil {
		return err
	}
	if fn == nil {
		return invalid("the function to run is nil")
	}
	p.scanner.BeginDelivery(d.Queue)
	defer p.scanner.EndDelivery(d.Queue)
	if d.Policy.IsOrdered() {
		return p.doInOrder(ctx, name, d, fn, &o)
	}
	release, err := p.hold(ctx, name, d, fn, &o)
	if release != nil {
		release()
	}
	return err
}

// prepare checks the arguments for a job, resolves its options into o, and gives d its namespace.
func (p *Parker) prepare(o *options, name string, d *jobdriver.Delivery, opts []Option) error {
	if !isNamespace(d.Namespace) {
		d.Namespace = ""
	}
	d.Namespace = p.parker.Adopt(d.Namespace)
	if err := p.client.resolve(o, opts, unattended); err != nil {
		return err
	}
	o.group = name
	switch {
	case d.ID == "":
		return invalid("the job's id is empty")
	case name == "" && (len(o.also) == 0 || d.Policy != PolicyWait):
		return cmp.Or(checkPolicy(d.Policy, o), checkName(name))
	default:
		return checkPolicy(d.Policy, o)
	}
}

// hold runs a job under its lock, by a policy that is about the lock alone. If fn succeeds, the
// lock stays held until release is called. Otherwise release is nil.
func (p *Parker) hold(
	ctx context.Context, name string, d jobdriver.Delivery, fn func(context.Context) error, o *options,
) (release func(), _ error) {
	wait, names := p.parker.NewJobWait(d), mainNames(name)
	name, _ = o.naming(names)
	for {
		call := p.client.newCall(ctx, o, wait)
		lease, err := call.leaseForDo(names)
		var back *PutBack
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
		if back, ok := errors.AsType[*PutBack](err); ok {
			back.Lock, back.Namespace = cmp.Or(back.Lock, name), d.Namespace
			if back.Cause == nil && d.Policy == PolicyWait {
				p.scanner.NotePutBack(d.Queue, back.Lock, wait.Line())
			}
			return nil, back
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
func (k *call) runJob(name string, lease *Lease, fn func(context.Context) error) (release func(), back *PutBack, err error) {
	ctx, free := k.trace.ctx, func(context.Context) (cause error) { return nil }
	if lease != nil {
		turn := k.job.BeginTurn()
		ctx, free = lease.work, func(ctx context.Context) (cause error) {
			defer turn.End()
			// A release that the store has not confirmed is no fault of the job's.
			cause, _ = lease.releaseAndWake(ctx, turn.WakeAhead)
			return cause
		}
	}
	defer func() {
		if release == nil {
			err = withCause(err, free(k.trace.ctx))
		}
	}()
	if err = fn(ctx); err == nil {
		if lease != nil {
			lease.noticeEnd()
			lease.stopWork(context.Canceled)
		}
		// An ordered job is released after its context has ended, which must not make a slow reply look like an outage.
		return func() { _ = free(context.WithoutCancel(k.trace.ctx)) }, nil, nil
	}
	if pause, ok := errors.AsType[*PauseError](err); ok && k.job.Has(cmp.Or(pause.Name, name)) {
		length := pauseLength(pause.For)
		if back = k.job.Pause(ctx, cmp.Or(pause.Name, name), length); back.Cause == nil {
			k.trace.report(Event{Kind: EventPaused, Name: back.Lock, RequestID: back.Marker, Pause: length})
		}
	}
	return nil, back, err
}

// afterPause returns back or, for a job that cannot be put back, nil once that should
// ask for its locks again.
func afterPause(ctx context.Context, back *PutBack, pinned bool) error {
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
func (p *Parker) Forget(job jobdriver.ParkedJob) {
	// The marker comes from the job's record, which others can write to.
	if checkName(job.Lock) == nil && session.IsID(job.Marker) {
		p.parker.Forget(job)
	}
}

// A ParkOption configures a [Parker].
type ParkOption func(*parking.Settings)

// WithLead wakes a parked job d before its expected turn, so that the lock does
// not idle while the job system delivers it. It should be a little more than a
// delivery takes. The default is 80 ms.
func WithLead(d time.Duration) ParkOption { return func(s *parking.Settings) { s.Lead = d } }

// WithGrace keeps a free lock for d for a parked job whose turn has come. After
// that the job is passed over, and keeps its rank. The default is 2 s.
func WithGrace(d time.Duration) ParkOption { return func(s *parking.Settings) { s.Grace = d } }

// WithBackstop sets the least fallback delay, after which the job system delivers a
// parked job that nothing woke, as after the store lost its data. The delay grows
// with the expected wait, up to an hour. The default is one minute.
func WithBackstop(d time.Duration) ParkOption {
	return func(s *parking.Settings) { s.FallbackDelay = d }
}

// WithWaitSlots lets about n jobs whose turn is near wait in their workers,
// over all locks together. Half of the workers is a good number: fewer jobs wait while
// busy locks occupy most of 2n workers. The default is half of the workers, which all their
// middlewares share, or 5 if the middleware does not know them.
func WithWaitSlots(n int) ParkOption {
	return func(s *parking.Settings) { s.Slots, s.FixedSlots = n, true }
}

func newParkSettings(opts []ParkOption) (parking.Settings, error) {
	s := parking.Settings{Lead: 80 * time.Millisecond, Grace: 2 * time.Second, FallbackDelay: time.Minute, Slots: 5}
	for _, opt := range opts {
		if opt == nil {
			return s, invalid("a park option is nil")
		}
		opt(&s)
	}
	const least, most = time.Millisecond, 24 * time.Hour
	switch {
	case s.Lead < 0 || s.Lead > most:
		return s, invalid("WithLead(%v): the lead is from 0 to %v", s.Lead, most)
	case s.Grace < least || s.Grace > most:
		return s, invalid("WithGrace(%v): the grace is from %v to %v", s.Grace, least, most)
	case s.FallbackDelay < least || s.FallbackDelay > most:
		return s, invalid("WithBackstop(%v): the fallback delay is from %v to %v", s.FallbackDelay, least, most)
	case s.Slots < 0:
		return s, invalid("WithWaitSlots(%d): the number cannot be negative", s.Slots)
	}
	return s, nil
}

var errNoSequencer = invalid("ordered jobs need a waker that is a jobdriver.Sequencer")

// ReleaseOrdered ends all the sequences of the parker's namespace, and returns how
// many deferred jobs it woke. Those then run in no order. It is for after
// the ordered policy has been turned off in every process.
func (p *Parker) ReleaseOrdered(ctx context.Context) (int, error) {
	if p.orderer == nil {
		return 0, errNoSequencer
	}
	return p.orderer.Release(ctx)
}

// leaseIn returns the context of the lease that held has beyond those of ctx. If it has none, as
// under FailOpen, the result has ended.
func leaseIn(ctx, held context.Context) context.Context {
	outer, _ := FromContext(ctx)
	if lease, _ := FromContext(held); lease != outer {
		return lease.ctx
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	return ended
}

// doInOrder is [Parker.Do] for an ordered job.
func (p *Parker) doInOrder(
	ctx context.Context, name string, d jobdriver.Delivery, fn func(context.Context) error, o *options,
) error {
	if p.orderer == nil {
		return errNoSequencer
	}
	if err := checkName(name); err != nil {
		return err
	}
	// A job that commits late becomes first while another runs, so only an exclusive
	// lock keeps the two apart.
	waiting := d
	waiting.Policy, o.limit, o.weight = PolicyWait, 1, 1
	var fromLock error // which has had its event
	lock := func(work func(ctx, leased context.Context) error) (release func(), _ error) {
		release, fromLock = p.hold(ctx, name, waiting, func(held context.Context) error {
			return work(held, leaseIn(ctx, held))
		}, o)
		return release, fromLock
	}
	ran, err := p.orderer.Do(ctx, name, d, lock, fn)

	e := Event{Name: name, Job: d.Job}
	switch back, putBack := errors.AsType[*PutBack](err); {
	case ran, putBack && errors.Is(fromLock, back):
		return err
	case putBack:
		back.Lock, back.Namespace = name, d.Namespace
		if e.Kind, e.Err = EventDeferred, back.Cause; back.Cause != nil {
			e.Kind = EventGaveUp
		} else if d.Policy == PolicyOrdered {
			p.scanner.NotePutBack(d.Queue, name, parking.Line{})
		}
	case errors.Is(err, ordering.ErrSkipped):
		e.Kind, err = EventSkipped, nil
	case errors.Is(err, jobdriver.ErrSucceeded):
		e.Kind = EventAcknowledged
	default:
		return err
	}
	p.client.newTrace(ctx, o).report(e)
	return err
}
