package jobdriver

import (
	"context"
	"errors"
	"time"
)

// A Sequencer is a [Waker] for a job system whose jobs can run in the order of their enqueuing. It
// reads and writes the sequences of one namespace. Any process may call any method at any time,
// and again after an error.
//
// A sequence is the jobs of one lock name that are not finished for good. It must be stored
// with the jobs, and be as durable. The middleware adds a job to the back when it is enqueued.
type Sequencer interface {
	Waker

	// Join puts a job that is being delivered into the sequence job.Lock, unless it is in it, and stores
	// job.HaltOnFailure with it. The earlier jobs of that name and queue that are in none go ahead of it.
	// If the job is completed or its success is on record, Join only reports that. A record ends when the
	// job system completes the job.
	Join(ctx context.Context, job OrderedJob) (succeeded bool, _ error)
	// JoinDue puts the jobs at the front of a queue that are due, are in no sequence and have one of the
	// names at the back of their sequences, in their order. They stay in the queue. It is for
	// [PolicyReplace], whose running jobs may occupy all the workers that those would need to join.
	JoinDue(ctx context.Context, queue string, names []string) error
	// List returns the first n jobs of a sequence, or those behind after if that is not nil.
	List(ctx context.Context, name string, after *OrderedJob, n int) ([]OrderedJob, error)
	// Refresh returns a listed job as it is now. One that has left its sequence is [Gone].
	Refresh(ctx context.Context, job OrderedJob) (OrderedJob, error)
	// Heads returns the head of each of the names that has a sequence.
	Heads(ctx context.Context, names []string) ([]Head, error)
	// Names returns, in any fixed order, the next n names with sequences. The first
	// call has an empty after. With waiting, it may leave out those with no deferred job.
	Names(ctx context.Context, after string, n int, waiting bool) ([]string, error)
	// Running returns the jobs of all sequences that are in the state [Running], to be rescued if their
	// workers are silent. So it leaves out any whose worker may have neither the middleware nor heartbeats.
	Running(ctx context.Context) ([]OrderedJob, error)
	// Keys returns the name that the middleware's key function now gives each job. It is
	// empty for a job that is gone, and if the function fails.
	Keys(ctx context.Context, jobs []OrderedJob) ([]string, error)

	// Begin records that a job's work starts, and removes its RunBy and MustRun. It is called
	// only for a job that has those, or is on its last attempt.
	Begin(ctx context.Context, job OrderedJob) error
	// Touch changes the Heartbeat of a running job.
	Touch(ctx context.Context, job OrderedJob) error
	// Succeed records the success of a job, as it was listed when its delivery began, and
	// takes it out of its sequence.
	Succeed(ctx context.Context, job OrderedJob) error
	// Halt sets Halted on a job, if that is still in the state [Failed].
	Halt(ctx context.Context, job OrderedJob) error
	// Remove takes jobs of one sequence out of it. A job that was listed as failed or
	// gone stays if it has been retried since.
	Remove(ctx context.Context, jobs []OrderedJob) error
	// Move takes jobs of one sequence to that of name, and keeps their enqueue order.
	Move(ctx context.Context, jobs []OrderedJob, name string) error
	// Rescue fails the attempt of a job with the error [RescueError], and reports whether it
	// did. It does nothing unless the job is still running with the same Heartbeat. The retry
	// is due at once. If this was the last attempt and had not begun, the job gets another.
	Rescue(ctx context.Context, job OrderedJob) (bool, error)
	// Promise stores RunBy and MustRun with a job, for which others are about to be skipped.
	// If the job is scheduled and its time has come, it becomes deferred, so that it can be woken.
	Promise(ctx context.Context, job OrderedJob) error
	// Skip completes jobs of one sequence unrun, and returns those that it did complete. It
	// leaves any that is running or finished.
	Skip(ctx context.Context, jobs []OrderedJob) ([]OrderedJob, error)
}

const (
	// OrderMarker is the [PutBack.Marker] of a job that is deferred until the jobs that
	// were enqueued before it are finished. No other marker is like it.
	OrderMarker = "order"
	// DeferDelay is how long a deferred job sleeps if nothing wakes it. A sequence can stand still
	// for weeks, and each time that this delay ends, each of its jobs costs a delivery.
	DeferDelay = 24 * time.Hour
)

// ErrSucceeded means that an ordered job was not run, because an earlier delivery's
// success is on record. A middleware acknowledges such a job as done.
var ErrSucceeded = errors.New("qlock: the job has already succeeded")

// ErrNotJoined is part of the error, or of the [PutBack.Cause], with which a delivery ends before its job is
// in a sequence. The middleware must then see to it that the [Sequencer.Join] of later jobs finds this one.
var ErrNotJoined = errors.New("qlock: the job has no place in the order yet")

// RescueError is the text of the error that [Sequencer.Rescue] stores with a job.
const RescueError = "qlock: the job's worker is gone"

// State says where an [OrderedJob] stands in its job system.
type State string

// The states of an ordered job.
const (
	// Ready: it waits for a worker, or for its lock.
	Ready State = "ready"
	// Running: a worker has it, or had it until it died.
	Running State = "running"
	// Scheduled: it waits for its time, after a failure, a snooze or a delay.
	Scheduled State = "scheduled"
	// Deferred: it sleeps until the jobs ahead of it are finished.
	Deferred State = "deferred"
	// Failed: it was archived or discarded, or its handler cancelled it.
	Failed State = "failed"
	// Gone: it was completed or deleted, or an operator cancelled it.
	Gone State = "gone"
)

// OrderedJob is a job in a sequence.
type OrderedJob struct {
	// Lock is the name of its lock. Queue, ID and Type are the job system's own.
	Lock, Queue, ID, Type string
	// Position and Ticket are for the [Sequencer]'s own use: to find the job's place,
	// and to tell the job from a later one with its id.
	Position int64
	Ticket   string

	State State
	// At is the time before which it does not run, if it has one.
	At time.Time
	// Heartbeat is for a running job. It changes with each delivery, with each
	// [Sequencer.Touch], and whenever the job system hears from the worker.
	Heartbeat string

	// HasFailed says that an attempt has failed, and Failures how many have.
	HasFailed bool
	Failures  int
	// Rescued says that the latest of those was failed for the loss of its worker, by
	// [Sequencer.Rescue] or by the job system.
	Rescued bool
	// LastAttempt says that no other attempt follows its present or next one.
	LastAttempt bool
	// HaltOnFailure has it hold up the later jobs if it fails for good. Halted says that it has
	// done so as the first job, and holds the rest until it succeeds or is deleted.
	HaltOnFailure, Halted bool

	// Due is when it was first due, if that is known, and Delay how long after its enqueuing.
	Due   time.Time
	Delay time.Duration
	// Deadline, if it has one, is the time after which it cannot start.
	Deadline time.Time
	// RunBy is set once others were skipped for it, and is when their maximum delay ends.
	// MustRun says that this time had passed by then, so that it gives way to no later job.
	RunBy   time.Time
	MustRun bool
}

// Head is the first job of a sequence, and how many are behind it.
type Head struct {
	First OrderedJob
	// Behind stops counting at [MaxBehind].
	Behind int
	// Since is when the oldest of those was enqueued. It is zero if there is none.
	Since time.Time
}

// MaxBehind bounds [Head.Behind], since counting takes linear time in SQL.
const MaxBehind = 10_000

// Verdict is what a middleware knows of a delivery once its job system is done with it. The
// job system may store the outcome only later.
type Verdict int

// The verdicts.
const (
	// Undecided: only what the job system stores will tell.
	Undecided Verdict = iota
	// Accepted: the job system takes the delivery for a success.
	Accepted
	// Rejected: it does not.
	Rejected
)
