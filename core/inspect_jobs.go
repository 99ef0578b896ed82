package core

import (
	"context"
	"iter"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/ordering"
	"github.com/queuedlock/qlock/internal/store"
)

// Sequence sums up the ordered jobs that one namespace has for one lock name.
type Sequence struct {
	// Namespace is that of the jobs.
	Namespace string
	// First is the job that the others wait for. Its Lock is the name.
	First jobdriver.OrderedJob
	// Behind counts the others, up to [jobdriver.MaxBehind]. One that was deleted may count
	// until its turn.
	Behind int
	// Since is when the first of those was enqueued, if that is known.
	Since time.Time
	// Time is when a worker last saw this, or a little earlier, by the store's clock.
	Time time.Time
}

// Sequences yields the sequences that have jobs waiting or are halted, for the lock
// names that start with prefix. Those of the name that equals it come first.
//
// The order of jobs is kept by their job system. This reads the summaries that the
// middlewares copy to the locks' store, each of which checks about 64 a second. Of
// First, a summary has Lock, Queue, ID, Type, State, At, HasFailed, LastAttempt,
// HaltOnFailure and Halted.
func (c *Client) Sequences(ctx context.Context, prefix string) iter.Seq2[Sequence, error] {
	const pageSize = 100
	return func(yield func(Sequence, error) bool) {
		rounds, err := ordering.ReadRounds(ctx, c.session.Call)
		if err != nil {
			yield(Sequence{}, err)
			return
		}
		for op := (store.ListSummaries{Prefix: prefix, Count: pageSize}); ; {
			result, err := c.session.Call(ctx, op)
			if err != nil {
				yield(Sequence{}, err)
				return
			}
			op.After = result.Cursor
			for _, s := range result.Summaries {
				head := ordering.DecodeSummary(s)
				sequence := Sequence{Namespace: s.Namespace, First: head.First, Behind: head.Behind, Since: head.Since, Time: rounds.Seen(s).Wall()}
				if !yield(sequence, nil) {
					return
				}
			}
			if len(result.Summaries) < pageSize {
				return
			}
		}
	}
}

// FindJob returns what the job systems have on the jobs with an id, which may come after a queue and a
// slash. That is the only way to find an ordered job behind the first, since no lock knows of it.
//
// It asks the job systems of the client's middlewares, and looks for asynq and River on the store's own
// server. If one fails, the result still has the jobs of the others.
func (c *Client) FindJob(ctx context.Context, id string) ([]jobdriver.StoredJob, error) {
	if c.session.Closed() {
		return nil, ErrClosed
	}
	return c.finders.Find(ctx, id)
}
