package jobdriver

import "context"

// A Finder looks a job up for an operator. If a parker's [Waker] is one, core.Client.FindJob asks it.
type Finder interface {
	// Find returns the jobs that have the id, which may come after a queue and a slash.
	Find(ctx context.Context, id string) ([]StoredJob, error)
}

// StoredJob is what a job system has on a job.
type StoredJob struct {
	// Queue, ID and State are in the job system's own words.
	Queue, ID, State string
	// Sequence is the name of the lock under which it is ordered, if it is.
	Sequence string
	// FirstQueue and FirstID are those of the first job of that sequence, which may be this one.
	FirstQueue, FirstID string
}
