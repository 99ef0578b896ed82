package fleet

import "testing"

// Exposed is a system whose storage a test reads and writes directly, to clear up after the
// workers that it has killed.
type Exposed interface {
	System
	// Learn notes a job that another process has enqueued, so that it can be found by its name.
	Learn(job Job, id string)
	// Rescue does at once what the job system's own rescuer would after minutes or an hour, and
	// returns for how many jobs. Each spends an attempt. asynq acts when its next server starts.
	Rescue(tb testing.TB, which Orphans) int
	// Backlog counts the queues' unfinished jobs. Unless all is set, it leaves out the running ones
	// that have no place in a sequence. If their worker is dead, only Rescue ends them.
	Backlog(tb testing.TB, queues []string, all bool) int
	// Leftovers lists what the middleware keeps for its sequences.
	Leftovers(tb testing.TB) []string
	// Crashed names the jobs that failed for good in a rescue, be it qlock's or the job system's.
	Crashed(tb testing.TB) []string
}

// Orphans picks the running jobs whose workers are dead. The zero value picks them all.
type Orphans struct {
	// Servers, on River, has the ids of the dead workers.
	Servers []string
	// AtLeast is for asynq, which does not say whose a task is. If fewer run, none is picked.
	AtLeast int
}

// check does not end the test, so any goroutine may call it.
func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Error(err)
	}
}

// workerGone is the error of an attempt that qlock has rescued.
const workerGone = "qlock: the job's worker is gone"
