package faults

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// The hashes in the steady Redis in which workers note what became of each job,
// under the job's key.
const (
	// finished has each job that ran or was skipped, with the retries it had spent.
	finished = "finished"
	// failed has each job that failed in a live worker, with its error.
	failed = "failed"
	// started has each job of the merging queue that ran, with the instant.
	started = "started"
)

// The queues of both job systems.
const (
	plainQueue = "default"
	// pausedQueue is the one that a fault pauses.
	pausedQueue = "paused"
	// mergingQueue is served with core.PolicyCoalesce.
	mergingQueue = "merging"
)

const (
	// Each of jobLocks gets a burst of jobs whenever few are left.
	jobLocks, burst = 2, 12
	jobWorkers      = 2
	fallback        = 4 * time.Second
	grace           = liveness / 2
)

// job is one job that the test has enqueued.
type job struct {
	system      jobSystem
	queue, lock string
	kind        string // "a" or "b"
	name, id    string // the test's, and the job system's
	enqueued    instant
}

func (j job) key() string { return j.system.key(j.id) }

// ledger is what the test knows of its jobs.
type ledger struct {
	mu       sync.Mutex
	jobs     map[string]job     // by key
	removed  map[string]instant // when each removal was complete
	putBack  map[string]putBack // the latest of each
	lostUpTo instant            // Redis may have forgotten the parks before this
	paused   jobSystem          // the one whose pausedQueue is paused
	named    int                // how many jobs have been given a name
	killed   []string           // the River clients of killed workers
	rescued  int                // how many of their jobs
}

func newLedger() *ledger {
	return &ledger{jobs: map[string]job{}, removed: map[string]instant{}, putBack: map[string]putBack{}}
}

func (l *ledger) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func (r *run) enqueue(j job) job {
	r.ledger.update(func() {
		r.ledger.named++
		j.name = strconv.Itoa(r.ledger.named)
	})
	j.enqueued = now()
	if err := j.system.Enqueue(r.t.Context(), j.stored()); err != nil {
		r.t.Error(err)
		return j
	}
	j.id = j.system.ID(r.t.Context(), j.name)
	r.ledger.update(func() { r.ledger.jobs[j.key()] = j })
	return j
}

func (r *run) remove(j job, keepRecord bool) {
	if remove(r.t.Context(), j.system, j.name, keepRecord) {
		r.ledger.update(func() { r.ledger.removed[j.key()] = now() })
	}
}

// lookUp returns the job that a listing shows.
func (r *run) lookUp(listed jobdriver.Job) (j job, known bool) {
	system := r.asynq
	if strings.HasPrefix(listed.Namespace, "river:") {
		system = r.river
	}
	r.ledger.update(func() { j, known = r.ledger.jobs[system.key(listed.ID)] })
	return j, known
}

// unfinished returns the jobs that have neither ended nor been removed.
func (r *run) unfinished() (left []job) {
	done := r.steady.HGetAll(r.t.Context(), finished).Val()
	r.ledger.update(func() {
		for key, j := range r.ledger.jobs {
			if done[key] == "" && r.ledger.removed[key] == 0 {
				left = append(left, j)
			}
		}
	})
	return left
}

// feedJobs keeps lines of both systems' jobs on the job locks until ctx ends.
func (r *run) feedJobs(ctx context.Context) {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		r.rescueRows()
		var all, removed int
		r.ledger.update(func() { all, removed = len(r.ledger.jobs), len(r.ledger.removed) })
		// Jobs that a fault has stranded must not stop the supply.
		if left := all - removed - int(r.steady.HLen(r.t.Context(), finished).Val()); left > 4*burst+all/100 {
			continue
		}
		for i := range jobLocks * burst {
			system := r.systems()[i/jobLocks%2]
			r.enqueue(job{system: system, queue: plainQueue, kind: "a", lock: "job:" + strconv.Itoa(i%jobLocks)})
		}
	}
}

func (r *run) systems() [2]jobSystem { return [2]jobSystem{r.asynq, r.river} }

// awaitJobs checks that every job ends, and that waiting costs none a retry.
func (r *run) awaitJobs() {
	t, ctx := r.t, r.t.Context()
	var left []job
	defer func() {
		for _, j := range left[:min(len(left), 5)] {
			t.Logf("job %s of queue %s on %s has not run", j.key(), j.queue, j.lock)
		}
	}()
	since := time.Now()
	testserver.Eventually(t, "job completion: every job runs", func() bool {
		time.Sleep(liveness / 10)
		r.rescueRows()
		before := len(left)
		if left = r.unfinished(); len(left) != before {
			since = time.Now()
		}
		if len(left) > 0 && time.Since(since) > 2*liveness {
			since = time.Now()
			// So that no live worker's task is hit, all the jobs that are left must be running tasks.
			if r.asynq.Rescue(t, fleet.Orphans{AtLeast: len(left)}) > 0 {
				r.restart(r.workers[len(r.workers)-1])
			}
		}
		return len(left) == 0
	})
	for key, err := range r.steady.HGetAll(ctx, failed).Val() {
		t.Errorf("job retries: job %s failed: %s", key, err)
	}
	// Both systems charge a retry when they recover the job of a killed worker.
	spent, kills := map[jobSystem]int{}, r.tally["SIGKILL"]
	for key, retried := range r.steady.HGetAll(ctx, finished).Val() {
		retries, _ := strconv.Atoi(retried)
		spent[r.ledger.jobs[key].system] += retries
	}
	if spent[r.asynq] > jobWorkers*kills || spent[r.river] > r.ledger.rescued {
		t.Errorf("job retries: killed workers do not explain all that were spent")
	}
	t.Logf("of %d jobs %d were removed; for %d killed workers asynq spent %d retries, and River %d on %d rescues",
		len(r.ledger.jobs), len(r.ledger.removed), kills, spent[r.asynq], spent[r.river], r.ledger.rescued)
}
