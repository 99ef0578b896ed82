package core

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/ordering"
	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/store"
)

// OrderMarker is the [PutBack.Marker] of a job that is deferred until the jobs that
// were enqueued before it are finished.
const OrderMarker = ordering.Marker

// MaxBehind is where [Sequence.Behind] stops counting.
const MaxBehind = jobdriver.MaxBehind

// OrderedJob is a job in a [Sequence].
type OrderedJob = jobdriver.Job

// JobState says where an [OrderedJob] stands in its job system.
type JobState = jobdriver.State

// The states of an ordered job, which package [jobdriver] explains.
const (
	JobReady     = jobdriver.Ready
	JobRunning   = jobdriver.Running
	JobScheduled = jobdriver.Scheduled
	JobDeferred  = jobdriver.Deferred
	JobFailed    = jobdriver.Failed
	JobGone      = jobdriver.Gone
)

// Sequence sums up the ordered jobs that one installation has for one lock name.
type Sequence struct {
	// Namespace names the installation.
	Namespace string
	// First is the job that the others wait for. Its Lock is the name.
	First OrderedJob
	// Behind counts the others, up to [MaxBehind]. One that was deleted may count
	// until its turn.
	Behind int
	// Time is when a worker saw this, by the store's clock.
	Time time.Time
}

// Sequences yields the sequences that have jobs waiting or are halted, for the lock
// names that start with prefix. Those of the name that equals it come first.
//
// The order of jobs is kept by their job system. This reads the summaries that the
// middlewares copy to the locks' store, each of which renews about 64 a second. Of
// First, a summary has Lock, Queue, ID, Type, State, At, HasFailed and Halted.
func (c *Client) Sequences(ctx context.Context, prefix string) iter.Seq2[Sequence, error] {
	const pageSize = 100
	return func(yield func(Sequence, error) bool) {
		for op := (store.ListSummaries{Prefix: prefix, Count: pageSize}); ; {
			result, err := c.session.Call(ctx, op)
			if err != nil {
				yield(Sequence{}, err)
				return
			}
			op.After = result.Cursor
			for _, s := range result.Summaries {
				if s.Lock == "" { // it only says how far the workers' checks have got
					continue
				}
				head := ordering.DecodeSummary(s)
				if !yield(Sequence{Namespace: s.Namespace, First: head.First, Behind: head.Behind, Time: s.At.Wall()}, nil) {
					return
				}
			}
			if len(result.Summaries) < pageSize {
				return
			}
		}
	}
}

var errNoSequencer = invalid("ordered jobs need a waker that is a jobdriver.Sequencer")

// ReleaseOrdered ends all the sequences of the parker's namespace, and returns how
// many deferred jobs it woke. Those then run in no order. It is for after
// [PolicyOrdered] or [PolicyLatest] has been turned off in every process.
func (p *Parker) ReleaseOrdered(ctx context.Context) (int, error) {
	if p.orderer == nil {
		return 0, errNoSequencer
	}
	return p.orderer.Release(ctx, p.system)
}

func (p *Parker) otherSequencers(yield func(jobdriver.Sequencer) bool) {
	for parker, value := range p.client.ordered.Range {
		if sequencer, ok := value.(jobdriver.Sequencer); ok && parker != p && !yield(sequencer) {
			return
		}
	}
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
func (p *Parker) doInOrder(ctx context.Context, name string, d Delivery, fn func(context.Context) error, o *options) error {
	if p.orderer == nil {
		return errNoSequencer
	}
	if err := checkName(name); err != nil {
		return err
	}
	job := ordering.Delivery{
		Job:      jobdriver.Job{Lock: name, Queue: d.Queue, ID: d.ID, Type: d.Type, Failures: d.Failures, HaltOnFailure: d.HaltOnFailure},
		Sequence: d.Sequence, Latest: d.Policy == PolicyLatest, MaxDelay: d.MaxDelay, Pinned: d.Pinned, Verdict: d.Verdict,
	}
	// A job that commits late becomes first while another runs, so only an exclusive
	// lock keeps the two apart.
	d.Policy, o.limit, o.weight = PolicyWait, 1, 1
	started := false
	err := p.orderer.Do(ctx, job,
		func(work func(ctx, leased context.Context) error) (func(), error) {
			return p.hold(ctx, name, d, func(held context.Context) error {
				started = false // a pinned job that has paused comes here again
				return work(held, leaseIn(ctx, held))
			}, o)
		},
		func(ctx context.Context) error {
			started = true
			return fn(ctx)
		})

	e := Event{Name: name, Job: Job{Namespace: d.Namespace, Queue: d.Queue, ID: d.ID}}
	switch back, putBack := errors.AsType[*parking.PutBackError](err); {
	case started:
		return err
	case putBack && back.Cause == nil:
		e.Kind, err = EventDeferred, newPutBack(name, d, back)
	case putBack:
		e.Kind, e.Err, err = EventGaveUp, back.Cause, newPutBack(name, d, back)
	case errors.Is(err, ordering.ErrSuperseded):
		e.Kind, err = EventSkipped, nil
	case errors.Is(err, ErrSucceeded):
		e.Kind = EventAcknowledged
	default:
		return err
	}
	p.client.newTrace(ctx, o).report(e)
	return err
}
