package fleet

import "context"

// Exposed is a system whose storage a test reads and writes directly, to clear up after the
// workers that it has killed.
type Exposed interface {
	System
	// Learn notes a job that another process has enqueued, so that it can be found by its name.
	Learn(job Job, id string)
	// Running lists the jobs that count as running, whether or not their workers live.
	Running(ctx context.Context) ([]Run, error)
	// Rescue does at once what the job system's own rescuer would after minutes or an hour, and
	// returns for how many jobs. Each spends an attempt. asynq acts when its next server starts.
	Rescue(ctx context.Context, runs []Run) (int, error)
	// Backlog counts the queues' unfinished jobs. Unless all is set, it leaves out the running ones
	// that have no place in a sequence. If their worker is dead, only Rescue ends them.
	Backlog(ctx context.Context, queues []string, all bool) (int, error)
	// Leftovers lists what the middleware keeps for its sequences.
	Leftovers(ctx context.Context) ([]string, error)
	// Crashed names the jobs that failed for good in a rescue, be it qlock's or the job system's.
	Crashed(ctx context.Context) ([]string, error)
}

// Run is a job that counts as running. Server is the [Server.ID] of its worker, on River.
type Run struct{ Queue, ID, Server string }

// workerGone is the error of an attempt that qlock has rescued.
const workerGone = "qlock: the job's worker is gone"
