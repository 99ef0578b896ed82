package jobdriver

import (
	"context"
	"time"
)

// A Waker has a job system deliver parked jobs again.
type Waker interface {
	// Wake moves each job to the front of its queue, behind those woken before it
	// but ahead of those woken in Bulk, and returns one result per job. It must act
	// only on a job that is still put back with that job's Marker, so that it is
	// harmless when repeated. After an error the jobs are tried again for a few seconds.
	Wake(ctx context.Context, jobs []ParkedJob) ([]WakeResult, error)
}

// A Checker is a [Waker] that can tell whether a job in line is still to run.
// Without one, [PolicyCoalesce] can leave a job's work to a job that was deleted.
type Checker interface {
	Waker

	// WillRun reports whether the job system still means to run job. Its Marker
	// is empty if it waits in a worker. After an error no job gives way to it.
	WillRun(ctx context.Context, job ParkedJob) (bool, error)
}

// ParkedJob is a job to be woken.
type ParkedJob struct {
	Job
	// Marker is the [PutBack.Marker] of the park to end.
	Marker string
	// Lock is the name of the lock that the job waits for.
	Lock string
	// Since is when the job first joined the line.
	Since time.Time
	// Bulk marks one of many jobs that are woken at once, to find those that can
	// still come. Its turn may be far off, so jobs that are woken later without
	// this mark should be delivered before it.
	Bulk bool
}

// WakeResult says what became of a wake.
type WakeResult int

// The results of a wake.
const (
	// WakeDone: the job was woken, or needs no waking.
	WakeDone WakeResult = iota
	// WakeLater: the job has not been put back yet. It is tried again for a
	// few seconds.
	WakeLater
	// WakeGone: the job will not come back to this place, because it was
	// deleted, cancelled or finished, or waits out a failure. It leaves the line.
	WakeGone
)
