package core

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/internal/ordering"
)

// OrderMarker is the [PutBack.Marker] of a job that is deferred until the jobs that
// were enqueued before it are finished.
const OrderMarker = ordering.Marker

// MaxBehind is where [Sequence.Behind] stops counting.
const MaxBehind = ordering.MaxCount

// A Sequencer is a [Waker] that can keep jobs in the order in which they were
// enqueued, as [PolicyOrdered] and [PolicyLatest] need.
//
// A sequence is the jobs of one lock name that are not finished for good. It must be
// stored with the jobs, and be as durable. The middleware adds a job to the back
// when it is enqueued. Any process may call any method at any time, and again after
// an error.
type Sequencer interface {
	Waker
	// Join puts a job that is being delivered at the back of name's sequence, unless it
	// is in it, and stores d.HaltOnFailure with it. If the job's success is on record, it
	// only reports that. A record ends when the job system completes the job.
	Join(ctx context.Context, name string, d Delivery) (succeeded bool, _ error)
	// List returns the first n jobs of a sequence, or those behind after if that is not nil.
	List(ctx context.Context, name string, after *OrderedJob, n int) ([]OrderedJob, error)
	// Heads returns First and Behind for each of the names that has a sequence.
	Heads(ctx context.Context, names []string) ([]Sequence, error)
	// Names returns, in any fixed order, the next n names with sequences. The first
	// call has an empty after. With waiting, it may leave out those with no deferred job.
	Names(ctx context.Context, after string, n int, waiting bool) ([]string, error)
	// Succeed records a job's success, and takes it out of its sequence.
	Succeed(ctx context.Context, job OrderedJob) error
	// Halt sets Halted on a job, if that is still in the state [JobFailed].
	Halt(ctx context.Context, job OrderedJob) error
	// Remove takes jobs of one sequence out of it. A job that was listed as failed or
	// gone stays if it has been retried since.
	Remove(ctx context.Context, jobs []OrderedJob) error
}

// JobState says where an [OrderedJob] stands in its job system.
type JobState string

// The states of an ordered job.
const (
	// JobReady: it waits for a worker, or for its lock.
	JobReady = JobState(ordering.Ready)
	// JobRunning: a worker has it, or had it until it died.
	JobRunning = JobState(ordering.Running)
	// JobScheduled: it waits for its time, after a failure, a snooze or a delay.
	JobScheduled = JobState(ordering.Scheduled)
	// JobDeferred: it sleeps until a [Waker] wakes it with [OrderMarker].
	JobDeferred = JobState(ordering.Deferred)
	// JobFailed: it was archived or discarded.
	JobFailed = JobState(ordering.Failed)
	// JobGone: it was completed, cancelled or deleted.
	JobGone = JobState(ordering.Gone)
)

// OrderedJob is a job in a sequence.
type OrderedJob struct {
	// Lock is the name of its lock, and Queue, ID and Type are as in its [Delivery].
	Lock, Queue, ID, Type string
	// Position and Ticket are for the [Sequencer]'s own use: to find the job's place,
	// and to tell the job from a later one with its id.
	Position int64
	Ticket   string

	State JobState
	// At is the time before which it does not run, if it has one.
	At time.Time
	// HasFailed says that an attempt has failed, and LastAttempt that no other
	// follows its present or next one.
	HasFailed, LastAttempt bool
	// HaltOnFailure is that of its Delivery. Halted says that it has failed for good
	// as the first job, and holds the rest until it succeeds or is deleted.
	HaltOnFailure, Halted bool
}

func newOrderedJob(j ordering.Job) OrderedJob {
	return OrderedJob{
		Lock: j.Lock, Queue: j.Queue, ID: j.ID, Type: j.Type, Position: j.Position, Ticket: j.Ticket, State: JobState(j.State), At: j.At,
		HasFailed: j.HasFailed, LastAttempt: j.LastAttempt, HaltOnFailure: j.HaltOnFailure, Halted: j.Halted,
	}
}

func (j OrderedJob) internal() ordering.Job {
	return ordering.Job{
		Lock: j.Lock, Queue: j.Queue, ID: j.ID, Type: j.Type, Position: j.Position, Ticket: j.Ticket, State: ordering.State(j.State), At: j.At,
		HasFailed: j.HasFailed, LastAttempt: j.LastAttempt, HaltOnFailure: j.HaltOnFailure, Halted: j.Halted,
	}
}

// sequences is a user's [Sequencer] as package ordering sees it. It keeps a panic
// in the sequencer from the client's own goroutines.
type sequences struct {
	client    *Client
	sequencer Sequencer
}

var errSequencerPanicked = errors.New("qlock: the sequencer panicked")

// guard calls f, and turns a panic into an error.
func (s sequences) guard(f func() error) (err error) {
	defer s.client.recoverAndLog("a sequencer")
	err = errSequencerPanicked //nolint:wastedassign // it stands if f panics
	return f()
}

func (s sequences) Join(ctx context.Context, d ordering.Delivery) (succeeded bool, _ error) {
	err := s.guard(func() (err error) {
		succeeded, err = s.sequencer.Join(ctx, d.Lock, Delivery{Queue: d.Queue, ID: d.ID, Type: d.Type, Pinned: d.Pinned, HaltOnFailure: d.HaltOnFailure})
		return err
	})
	return succeeded, err
}

func (s sequences) List(ctx context.Context, name string, after *ordering.Job, n int) (jobs []ordering.Job, _ error) {
	var from *OrderedJob
	if after != nil {
		from = new(newOrderedJob(*after))
	}
	err := s.guard(func() error {
		listed, err := s.sequencer.List(ctx, name, from, n)
		jobs = convert(listed, OrderedJob.internal)
		return err
	})
	return jobs, err
}

func (s sequences) Heads(ctx context.Context, names []string) (heads []ordering.Head, _ error) {
	err := s.guard(func() error {
		listed, err := s.sequencer.Heads(ctx, names)
		heads = convert(listed, func(s Sequence) ordering.Head { return ordering.Head{First: s.First.internal(), Behind: s.Behind} })
		return err
	})
	return heads, err
}

func (s sequences) Names(ctx context.Context, after string, n int, waiting bool) (names []string, _ error) {
	err := s.guard(func() (err error) {
		names, err = s.sequencer.Names(ctx, after, n, waiting)
		return err
	})
	return names, err
}

func (s sequences) Succeed(ctx context.Context, job ordering.Job) error {
	return s.guard(func() error { return s.sequencer.Succeed(ctx, newOrderedJob(job)) })
}

func (s sequences) Halt(ctx context.Context, job ordering.Job) error {
	return s.guard(func() error { return s.sequencer.Halt(ctx, newOrderedJob(job)) })
}

func (s sequences) Remove(ctx context.Context, jobs []ordering.Job) error {
	return s.guard(func() error { return s.sequencer.Remove(ctx, convert(jobs, newOrderedJob)) })
}

func convert[From, To any](items []From, f func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = f(item)
	}
	return converted
}
