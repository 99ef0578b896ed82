package jobdriver

import "context"

// A Backlog is a [Waker] that shows the jobs at the front of a queue, and can put them back without a
// delivery. With one, a burst of jobs for one lock does not hold up those behind it. Option is
// core.Option, which this package cannot name.
type Backlog[Option any] interface {
	Waker

	// Peek returns the running jobs of a queue, and then up to n of its ready ones, each in the order of
	// delivery. It leaves out those that were woken for their turn.
	Peek(ctx context.Context, queue string, n int) (Page[Option], error)
}

// Page is the front of a queue.
type Page[Option any] struct {
	Jobs []QueuedJob[Option]
	// More says that further jobs may be ready.
	More bool
	// PutBack takes a put-back or nil for each of the jobs. It does with a ready job what its delivery
	// would have done, unless the job has left the queue since. It reports which jobs it has put back.
	//
	// A job with [OrderMarker] first joins the sequence of that Lock, as by [Sequencer.Join], even if it
	// is running. They join in their order.
	PutBack func(context.Context, []*PutBack) ([]bool, error)
}

// QueuedJob is a job that is not being delivered to the caller.
type QueuedJob[Option any] struct {
	// Delivery has the Job, Type, Policy, LastAttempt and Sequence that its delivery would have.
	Delivery
	Running bool
	// Marker is that of its last put-back, if it has not started since.
	Marker string
	// Name and Options are the arguments that its delivery would give core.Parker.Do. A job that has
	// neither is left alone.
	Name    string
	Options []Option
	// Unsure says that those are in doubt, or not known. The job is left alone, and so are the later ones that
	// could get ahead of it in a line or a sequence.
	Unsure bool
}
