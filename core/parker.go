package core

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/queuedlock/qlock/internal/store"
)

// Job identifies a job of some job system. It names the job's place in line
// across all its deliveries.
type Job struct {
	// Namespace names one installation of the job system.
	Namespace string
	// Queue and ID are the job system's own names for the job.
	Queue, ID string
}

func (j Job) encode() string {
	return url.QueryEscape(j.Namespace) + "/" + url.QueryEscape(j.Queue) + "/" + url.QueryEscape(j.ID)
}

func decodeJob(key string) Job {
	namespace, rest, _ := strings.Cut(key, "/")
	queue, id, _ := strings.Cut(rest, "/")
	return Job{Namespace: unescape(namespace), Queue: unescape(queue), ID: unescape(id)}
}

// Policy says what a job does when its lock is busy.
type Policy int

// The policies. A skipped job ends as done, and raises [EventSkipped].
const (
	// PolicyWait takes a place in line. It is the default.
	PolicyWait Policy = iota
	// PolicySkip skips the job, unless an earlier attempt of the same job is
	// what holds the lock.
	PolicySkip
	// PolicyCoalesce skips the job if one of its own type waits ahead of it and
	// can still run, leaving the work to that one. Otherwise it takes a place in line.
	PolicyCoalesce
)

// Delivery is one handing of a job to a worker.
type Delivery struct {
	// Queue and ID identify the job within the parker's namespace.
	Queue, ID string
	// Type is the kind of work. [PolicyCoalesce] leaves a job's work only to
	// another of the same type.
	Type   string
	Policy Policy
	// Pinned says that the job cannot be put back. It waits in its worker,
	// through outages too.
	Pinned bool
}

// PutBack is the error with which [Parker.Do] asks for a job to be returned to
// its queue, at no cost in attempts. The job's function has not run.
type PutBack struct { //nolint:errname // it is an instruction more than a failure
	// Marker must be stored with the job, for the [Waker] to compare. It is
	// short, and has only digits, lower-case letters and dots.
	Marker string
	// Lock is the name of the job's lock. Stored with the job, it lets a later
	// delivery that wants another lock call [Parker.Forget].
	Lock string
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
	return "qlock: parked as " + p.Marker
}

// Parker runs the jobs of one job system under locks, and parks those whose
// turn is not near: such a job keeps its place in line, goes back to its own
// queue, and is woken shortly before its turn. To support a job system, write
// its [Waker], and a middleware that calls [Parker.Do] and honours a [PutBack].
type Parker struct {
	client    *Client
	namespace string
	settings  parkSettings
	waking    waking

	mu      sync.Mutex
	slots   int
	waiting int       // jobs that wait in their workers
	hot     int       // running jobs that have parked ones behind them
	lastNew time.Time // when a job last came that had no place in line
}

// NewParker returns a parker for the jobs of the installation namespace. Until
// the client is closed, it wakes that namespace's jobs and tends their locks, so
// that they move on even if every process that parked them is gone.
func (c *Client) NewParker(namespace string, waker Waker, opts ...ParkOption) (*Parker, error) {
	settings, err := newParkSettings(opts)
	switch {
	case err != nil:
		return nil, err
	case namespace == "" || len(namespace) > MaxNameLen:
		return nil, invalid("a namespace has 1 to %d bytes", MaxNameLen)
	case waker == nil:
		return nil, invalid("the waker is nil")
	}
	p := &Parker{client: c, namespace: namespace, settings: settings, slots: settings.slots}
	p.waking = waking{parker: p, waker: waker, complaints: rate.Sometimes{Interval: complaintGap}}

	c.mu.Lock()
	if c.parkers[namespace] == nil {
		c.parkers[namespace] = p
	}
	c.mu.Unlock()
	c.store.Listen(url.QueryEscape(namespace))
	c.tasks.run(p.tend)
	return p, nil
}

// SetWaitSlots replaces the default of [WithWaitSlots], for a middleware that
// learns the number of workers later. If that option was given, it stands.
func (p *Parker) SetWaitSlots(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.settings.slotsSet {
		p.slots = max(n, 0)
	}
}

// Do is [Client.Do] for a job. It differs in these ways:
//
//   - If fn does not start because the job was parked or evicted, Redis is
//     unavailable or refuses it, the line is full or the client is closed, the
//     error is a [*PutBack].
//   - If the job is skipped by its policy, Do returns nil.
//   - If fn returns nil, so does Do, even if the lease ended first. Running the
//     job again would only repeat its work.
//   - [WithWait] bounds the job's whole time in line, parked time included.
func (p *Parker) Do(ctx context.Context, name string, d Delivery, fn func(ctx context.Context) error, opts ...Option) error {
	var o options
	switch err := o.apply(opts); {
	case err != nil:
		return err
	case fn == nil:
		return invalid("the function to run is nil")
	case d.ID == "":
		return invalid("the job's id is empty")
	case d.Policy < PolicyWait || d.Policy > PolicyCoalesce:
		return invalid("unknown policy %d", d.Policy)
	}
	job := Job{Namespace: p.namespace, Queue: d.Queue, ID: d.ID}
	s := &seat{parker: p, job: job, key: job.encode(), lock: name, jobType: d.Type, policy: d.Policy, pinned: d.Pinned}
	for {
		// Whether fn started decides, not the error: fn may take other locks.
		var started, succeeded bool
		s.options = s.policy.restrict(o)
		err := p.client.do(ctx, name, func(ctx context.Context) error {
			started = true
			err := fn(ctx)
			succeeded = err == nil
			return err
		}, &s.options, s)

		switch {
		case succeeded, !started && s.skips(err):
			return nil
		case started, ctx.Err() != nil:
			return err
		case s.policy == PolicySkip && errors.Is(err, ErrBusy) && !errors.Is(err, ErrQueueFull):
			s.policy = PolicyWait // nobody else is sure to do the work
		case !passing(err):
			return err
		case !d.Pinned:
			return s.putBack(p.client.newID(), err)
		case ctx.Done() == nil && p.client.closed():
			return err // nothing else would ever end the wait
		default:
			select {
			case <-time.After(pinnedRetry):
			case <-ctx.Done():
				return errors.Join(err, contextError(ctx))
			}
		}
	}
}

// Forget gives up the place of a job that was parked, but came back wanting
// another lock or none, so that the jobs behind it need not wait for it. It does
// nothing unless the place still has the job's Marker, and does not block.
func (p *Parker) Forget(job ParkedJob) {
	// The marker comes from the job's record, which others can write to.
	if checkName(job.Lock) != nil || !isRequestID(job.Marker) {
		return
	}
	job.Namespace = p.namespace
	p.client.background(&store.Op{Kind: store.Drop, Name: job.Lock, ID: job.Marker, Terms: store.Terms{Job: job.encode()}}, nil)
}

// restrict returns o as the policy changes it.
func (p Policy) restrict(o options) options {
	switch p {
	case PolicySkip:
		WithWait(0)(&o)
	case PolicyCoalesce:
		o.queueBounded = false // it must join the line to see whom it can give way to
	case PolicyWait:
	}
	return o
}

// passing reports whether err is no fault of the job's, and may not happen again.
func passing(err error) bool {
	for _, target := range []error{ErrUnavailable, ErrRefused, ErrQueueFull, ErrClosed, ErrLost, ErrExpired} {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// spread adds up to a share of d at random, so that jobs do not all return at once.
func spread(d time.Duration, share float64) time.Duration {
	return d + time.Duration(rand.Float64()*share*float64(d))
}
