// Package jobdriver is the contract between qlock and a job system, as database/sql/driver is
// between database/sql and a database. Only the author of a middleware needs it.
//
// The middleware gives core.Client.NewParker a [Waker]. For each job that a worker gets, it calls
// core.Parker.Do with a [Delivery], and returns the job to its queue if the error is a [PutBack].
// For the ordered policies the waker must be a [Sequencer].
package jobdriver

import (
	"fmt"
	"sync/atomic"
	"time"
)

// Job identifies a job of some job system. It names the job's place in line
// across all its deliveries.
type Job struct {
	// Namespace names one set of queues of the job system.
	Namespace string
	// Queue and ID are the job system's own names for the job.
	Queue, ID string
}

// Policy says what a job does when its lock is busy.
type Policy int

// The policies, which package core describes.
const (
	PolicyWait Policy = iota
	PolicySkip
	PolicyCoalesce
	PolicyOrdered
	PolicyLatest
	PolicyReplace
)

// IsOrdered reports whether the policy keeps jobs in the order of their enqueuing.
func (p Policy) IsOrdered() bool { return p >= PolicyOrdered }

// Supersedes reports whether the policy skips a job for a later one of its type.
func (p Policy) Supersedes() bool { return p >= PolicyLatest }

// Skips reports whether the policy skips a job for others that hold or await its lock.
func (p Policy) Skips() bool { return p == PolicySkip || p == PolicyCoalesce }

// Delivery is one handing of a job to a worker.
type Delivery struct {
	// Job has the [PutBack.Namespace] of a job that comes back from a park, and otherwise no namespace.
	Job
	// Type is the kind of work. A job leaves its work only to another of the same type.
	Type   string
	Policy Policy
	// Pinned says that the job cannot be put back. It waits in its worker,
	// through outages too. It does not wait there for earlier jobs, and so gets a
	// [PutBack] with [OrderMarker] all the same.
	Pinned bool
	// LastAttempt says that a crash would end the job for good, so that it must not wait in
	// its worker at all.
	LastAttempt bool
	// Workers are those among which the job has one, or nil if they are not known.
	Workers *Workers

	// The rest is for the ordered policies.

	// HaltOnFailure has a job that fails for good hold up the later ones, until it is retried
	// with success or deleted.
	HaltOnFailure bool
	// MaxDelay bounds how long [PolicyLatest] and [PolicyReplace] put off a run. Zero is the default.
	MaxDelay time.Duration
	// Sequence is the lock name that is stored with the job, if any.
	Sequence string
	// Failures is the job's [OrderedJob.Failures] when it was handed to the worker.
	Failures int
	// Verdict yields once, when all middleware has returned and the job system is done with
	// the delivery. The job keeps its lock until its outcome is known.
	Verdict <-chan Verdict
}

// Workers stands for the workers that share a queue in one process. Only some of them may wait for
// locks, so make one for them, and give that pointer with every delivery of all their middlewares.
type Workers struct {
	Count int
	// Busy is how many of them have a job, with or without a lock. If the middleware keeps it, a
	// job whose turn is late waits longer in its worker while another is free.
	Busy atomic.Int64
}

// PutBack is the error with which core.Parker.Do asks for a job to be returned to
// its queue, at no cost in attempts. The job's function has not run, or has returned
// core.PauseFor.
type PutBack struct { //nolint:errname // it is an instruction more than a failure
	// Marker must be stored with the job, for the [Waker] to compare. It is
	// short, and has only digits, lower-case letters and dots.
	Marker string
	// Lock is the name of the lock that the job waits for. Stored with the job, it lets a later
	// delivery that wants another lock call core.Parker.Forget.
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
