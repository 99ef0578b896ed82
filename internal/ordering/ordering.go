// Package ordering runs the jobs of one lock name in the order in which they were
// enqueued. Those that are not finished for good are the name's sequence, which the
// job system keeps beside the jobs, behind a [jobdriver.Sequencer].
//
// Safety rests on two rules. A job starts only if, while it holds its lock, it is the first of
// its sequence (turn.go); any other job is deferred, and sleeps in its job system. And a job
// leaves its sequence only when the job system can no longer retry it (outcome.go).
//
// Progress rests on [Orderer.advance], which passes the jobs that are over and wakes the new
// first one. It runs after each delivery (advance.go). What a crash leaves is found within
// seconds (recovery.go, rescue.go), and what an operator leaves by a walk over all names (tend.go).
package ordering

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/session"
)

const (
	// Marker is the marker of every deferral. No request's id is like it.
	Marker = "order"
	// Backstop is how long a deferred job sleeps if nothing wakes it. A sequence can
	// stand still for weeks, and each back-stop costs each of its jobs a delivery.
	Backstop = 24 * time.Hour

	// frontSize is how many jobs at the front of a sequence are read at a time. It
	// bounds how many are woken ahead.
	frontSize = 8
	// batchSize is the same for a walk along a whole sequence.
	batchSize = 256
	// callTimeout bounds the calls to the job system for one step.
	callTimeout = 10 * time.Second
	// storeTimeout bounds a call to the locks' store. The order does not depend on those.
	storeTimeout = 2 * time.Second
	// closeTimeout is how long Close waits for the last looks at the jobs' outcomes.
	closeTimeout = time.Second
)

// Job is a job in a sequence.
type Job = jobdriver.Job

// isOver reports whether the job holds nobody up.
func isOver(j Job) bool {
	return j.State == jobdriver.Gone || j.State == jobdriver.Failed && !j.HaltOnFailure
}

// beginsHalt reports whether the job, if it is first, has yet to be marked as halted.
func beginsHalt(j Job) bool { return j.State == jobdriver.Failed && j.HaltOnFailure && !j.Halted }

// hasStalled reports whether a sequence with this first job stands still until it is advanced.
func hasStalled(first Job) bool {
	return isOver(first) || beginsHalt(first) || first.State == jobdriver.Deferred
}

// Delivery is one handing of an ordered job to a worker. Package core documents most fields.
type Delivery struct {
	// Job has Lock, Queue, ID, Type, Failures and HaltOnFailure.
	Job
	// Sequence is the name under which the job was stored, if any.
	Sequence string
	// Latest has jobs give way to a later one of their type, for at most MaxDelay.
	Latest   bool
	MaxDelay time.Duration
	Pinned   bool
	Verdict  <-chan jobdriver.Verdict
}

// is reports whether job is the one that is delivered, and not an earlier one
// whose id it has taken over.
func (d *Delivery) is(job Job) bool {
	return job.ID == d.ID && job.Queue == d.Queue && job.State != jobdriver.Gone
}

// Reporter hears what happens to sequences. Only Skipped may block.
type Reporter interface {
	Halted(namespace string, job Job)
	Resumed(namespace string, job Job)
	Rescued(namespace string, job Job)
	// Skipped is for the jobs that end without a delivery.
	Skipped(namespace string, job Job)
	// SequencerKeepsFailing is called at most once a minute.
	SequencerKeepsFailing(namespace string, err error)
}

// Config sets up an [Orderer].
type Config struct {
	Session   *session.Session
	Parker    *parking.Parker
	Signals   *Signals
	Sequencer jobdriver.Sequencer
	Reporter  Reporter
	Lead      time.Duration
	// Others yields the sequencers of the client's other middlewares.
	Others iter.Seq[jobdriver.Sequencer]
}

// Orderer keeps the order of one namespace's jobs in one process.
type Orderer struct {
	config   Config
	paces    paces
	watches  watches
	failures failures
	renames  renames
	sweeps   nameLocks
	latest   sync.Map // the maximum delay of each type that has come with PolicyLatest
	// outcomes are the deliveries that still hold their locks, until the job system has spoken.
	outcomes background.Group
	// tending is held for a page, whose summaries would otherwise outlast a Release.
	tending sync.Mutex
}

// New returns an orderer, which tends its sequences until its parker is closed.
func New(config Config) *Orderer {
	o := &Orderer{config: config, renames: renames{scanned: make(chan struct{})}}
	config.Session.Tasks().Go(o.tend)
	config.Session.Tasks().Go(o.recoverCrashes)
	return o
}

// Flush waits, once the parker is stopped, until the jobs that have just ended have freed their
// locks and woken the next ones.
func (o *Orderer) Flush() { o.outcomes.Wait(closeTimeout) }

// life returns a context that ends when the parker is closed.
func (o *Orderer) life() context.Context { return o.config.Parker.Context() }

func (o *Orderer) namespace() string { return o.config.Parker.Namespace() }

func (o *Orderer) identify(job Job) parking.Job {
	return parking.Job{Namespace: o.namespace(), Queue: job.Queue, ID: job.ID}
}

func (o *Orderer) place(job Job) parking.Place {
	return parking.Place{Job: o.identify(job), Marker: Marker, Lock: job.Lock, Since: time.Now()}
}

// step runs f, which calls the job system, for a bounded time. A panic becomes an error, since
// the sequencer and the key function are the user's code, and the goroutine may be ours.
func (o *Orderer) step(ctx context.Context, f func(context.Context) error) (err error) {
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("qlock: the sequencer panicked: %v", value)
		}
		if ctx.Err() == nil && o.failures.persist(err) {
			o.config.Reporter.SequencerKeepsFailing(o.namespace(), err)
		}
	}()
	return f(bounded)
}

// list is [jobdriver.Sequencer.List] as a step of its own.
func (o *Orderer) list(ctx context.Context, name string, after *Job, n int) (jobs []Job, _ error) {
	err := o.step(ctx, func(ctx context.Context) (err error) {
		jobs, err = o.config.Sequencer.List(ctx, name, after, n)
		return err
	})
	return jobs, err
}
