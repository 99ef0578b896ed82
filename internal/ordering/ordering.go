// Package ordering runs the jobs of one lock name in the order in which they were
// enqueued. Those that are not finished for good are the name's sequence, which the
// job system keeps beside the jobs, behind a [Sequencer].
//
// Safety rests on one check: a job starts only if, while it holds its lock, it is
// the first of its sequence (turn.go). Any other job is deferred: it goes back to its
// job system, and sleeps there.
//
// Progress rests on [Orderer.advance], which passes the jobs that are over and wakes
// the new first one. It runs after each delivery (advance.go) and, for whatever a
// crash or an operator leaves, from a slow walk over all the names (tend.go).
package ordering

import (
	"context"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/session"
)

const (
	// Marker is the marker of every deferral. No request's id is like it.
	Marker = "order"
	// Backstop is how long a deferred job sleeps if nothing wakes it. A sequence can
	// stand still for weeks, and each back-stop costs each of its jobs a delivery.
	Backstop = 24 * time.Hour
	// MaxCount bounds the count of the jobs behind a first one, which is linear in SQL.
	MaxCount = 10_000

	// frontSize is how many jobs at the front of a sequence are read at a time. It
	// bounds how many are woken ahead.
	frontSize = 8
	// batchSize is the same for a walk along a whole sequence.
	batchSize = 128
	// callTimeout bounds the calls to the job system for one step.
	callTimeout = 10 * time.Second
)

// State is where a job stands in its job system.
type State string

// The states, which package core documents.
const (
	Ready     State = "ready"
	Running   State = "running"
	Scheduled State = "scheduled"
	Deferred  State = "deferred"
	Failed    State = "failed"
	Gone      State = "gone"
)

// Job is a job in a sequence. Package core documents its fields, as those of an
// OrderedJob.
type Job struct {
	Lock, Queue, ID, Type string
	Position              int64
	Ticket                string
	State                 State
	At                    time.Time

	HasFailed, LastAttempt, HaltOnFailure, Halted bool
}

// isOver reports whether the job holds nobody up.
func (j Job) isOver() bool { return j.State == Gone || j.State == Failed && !j.HaltOnFailure }

// beginsHalt reports whether the job, if it is first, has yet to be marked as halted.
func (j Job) beginsHalt() bool { return j.State == Failed && j.HaltOnFailure && !j.Halted }

// Head is the first job of a sequence, and how many are behind it.
type Head struct {
	First  Job
	Behind int
}

// Delivery is one handing of an ordered job to a worker.
type Delivery struct {
	Lock, Queue, ID, Type string
	// Latest skips the job if a later one of its type waits.
	Latest, HaltOnFailure, Pinned bool
}

// Sequencer is what ordering needs of the job system. Package core documents it.
type Sequencer interface {
	Join(ctx context.Context, d Delivery) (succeeded bool, _ error)
	List(ctx context.Context, name string, after *Job, n int) ([]Job, error)
	Heads(ctx context.Context, names []string) ([]Head, error)
	Names(ctx context.Context, after string, n int, waiting bool) ([]string, error)
	Succeed(ctx context.Context, job Job) error
	Halt(ctx context.Context, job Job) error
	Remove(ctx context.Context, jobs []Job) error
}

// Reporter hears what happens to sequences. Its methods must not block.
type Reporter interface {
	Halted(namespace string, job Job)
	Resumed(namespace string, job Job)
	// SequencerKeepsFailing is called at most once a minute.
	SequencerKeepsFailing(namespace string, err error)
}

// Config sets up an [Orderer].
type Config struct {
	Session   *session.Session
	Parker    *parking.Parker
	Signals   *Signals
	Sequencer Sequencer
	Reporter  Reporter
	Namespace string
	Lead      time.Duration
}

// Orderer keeps the order of one namespace's jobs in one process.
type Orderer struct {
	config   Config
	paces    paces
	watches  watches
	failures failures
	// tending is held for a page, whose summaries would otherwise outlast a Release.
	tending sync.Mutex
}

// New returns an orderer, which tends its sequences until the session is closed.
func New(config Config) *Orderer {
	o := &Orderer{config: config}
	config.Session.Tasks().Go(o.tend)
	return o
}

func (o *Orderer) identify(queue, id string) parking.Job {
	return parking.Job{Namespace: o.config.Namespace, Queue: queue, ID: id}
}

func (o *Orderer) place(job Job) parking.Place {
	return parking.Place{Job: o.identify(job.Queue, job.ID), Marker: Marker, Lock: job.Lock, Since: time.Now()}
}

// step runs f, which calls the job system, for a bounded time.
func (o *Orderer) step(ctx context.Context, f func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := f(bounded)
	if ctx.Err() == nil && o.failures.persist(err) {
		o.config.Reporter.SequencerKeepsFailing(o.config.Namespace, err)
	}
	return err
}
