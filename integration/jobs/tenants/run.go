// Package tenants has the scenarios in which big tenants could hold up small ones. Each returns what it
// has counted, for the tests to bound and the benchmarks to report.
//
// They run on two servers of ten workers. The producer knows nothing of qlock unless a scenario says so.
package tenants

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

const (
	servers, workers = 2, 10
	// tenantLimit is how many jobs of a tenant may run together.
	tenantLimit = 3
	// smallPrefix starts the names of the small tenants.
	smallPrefix = "small"
	// longestStall is how long a run may go without a start.
	longestStall = time.Minute
)

// Stage is where a scenario runs.
type Stage struct {
	testing.TB
	System fleet.System
	// Locks returns a new client, as another process would have.
	Locks func() *core.Client
	// Job and Server, if set, change each job and each server.
	Job    func(*fleet.Job)
	Server func(*fleet.Server)
	// BeforeLatecomers, if set, is called with the last job of the backlog before the small tenants come.
	BeforeLatecomers func(last fleet.Job)
}

// start is the beginning of a job's work.
type start struct {
	fleet.Job
	at time.Time
	// deliveries counts those of all jobs so far.
	deliveries int
}

// run is one scenario under way.
type run struct {
	Stage
	last fleet.Job // that was enqueued

	mu         sync.Mutex
	deliveries int
	starts     []start
	hurry      bool          // the jobs no longer take their time
	worked     time.Duration // by all of them
	changed    chan struct{}
}

func (s Stage) newRun() *run { return &run{Stage: s, changed: make(chan struct{}, 1)} }

func (r *run) enqueue(jobs ...fleet.Job) { r.enqueueBy(r.System.Enqueue, jobs) }

func (r *run) enqueueBy(producer fleet.Producer, jobs []fleet.Job) {
	for i := range jobs {
		if r.Job != nil {
			r.Job(&jobs[i])
		}
	}
	r.last = jobs[len(jobs)-1]
	for some := range slices.Chunk(jobs, 5000) {
		expect.OK(r, producer(r.Context(), some...))
	}
}

func (r *run) describe(s fleet.Server) fleet.Server {
	s.Workers, s.Locks, s.Handle = workers, r.Locks(), r.handle
	s.Delivered = func(fleet.Job) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.deliveries++
	}
	if r.Server != nil {
		r.Server(&s)
	}
	return s
}

// serve starts the servers. stop also closes their locks.
func (r *run) serve(like fleet.Server) (stop func()) {
	var stops []func()
	for range servers {
		s := r.describe(like)
		// A new Redis grants nothing at first, which is no part of any scenario.
		expect.OK(r, s.Locks.Do(r.Context(), "first", func(context.Context) error { return nil }))
		shutdown, err := r.System.Serve(s)
		expect.OK(r, err)
		stops = append(stops, func() {
			shutdown()
			_ = s.Locks.Close()
		})
	}
	return sync.OnceFunc(func() {
		var all sync.WaitGroup
		for _, stop := range stops {
			all.Go(stop)
		}
		all.Wait()
	})
}

func (r *run) handle(ctx context.Context, job fleet.Job) error {
	began := time.Now()
	r.mu.Lock()
	r.starts = append(r.starts, start{job, began, r.deliveries})
	if r.hurry {
		job.Work = 0
	}
	r.mu.Unlock()
	select {
	case r.changed <- struct{}{}:
	default:
	}
	err := fleet.Work(ctx, job)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.worked += time.Since(began)
	return err
}

// await waits for n starts of jobs whose names have a prefix, and returns all up to the last of those.
func (r *run) await(n int, prefix string) []start {
	r.Helper()
	for seen := 0; ; {
		r.mu.Lock()
		starts := r.starts
		r.mu.Unlock()
		for ; seen < len(starts); seen++ {
			if strings.HasPrefix(starts[seen].Name, prefix) {
				if n--; n == 0 {
					return starts[:seen+1]
				}
			}
		}
		select {
		case <-r.changed:
		case <-time.After(longestStall):
			r.Fatalf("no job has started for %v, and %d more of %q should", longestStall, n, prefix)
		}
	}
}

func (r *run) counts() (deliveries, starts int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.deliveries, len(r.starts)
}

// hurryUp has the remaining jobs take no time.
func (r *run) hurryUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hurry = true
}

// startsBeforeLatecomers enqueues one job each for some small tenants, and returns how many other jobs
// start from then until the last of them.
func (r *run) startsBeforeLatecomers(jobs []fleet.Job) int {
	if r.BeforeLatecomers != nil {
		r.BeforeLatecomers(r.last)
	}
	r.enqueue(jobs...)
	_, before := r.counts()
	others := 0
	for _, s := range r.await(len(jobs), smallPrefix)[before:] {
		if !strings.HasPrefix(s.Name, smallPrefix) {
			others++
		}
	}
	return others
}

// oneEach returns a job for each of n tenants.
func oneEach(prefix string, n int, work time.Duration) (jobs []fleet.Job) {
	for i := range n {
		jobs = append(jobs, fleet.Series(fmt.Sprint(prefix, i), 1, work)...)
	}
	return jobs
}

// manyEach returns the jobs of n big tenants, one tenant after another or in turn.
func manyEach(n, each int, work time.Duration, inTurn bool) []fleet.Job {
	jobs := make([]fleet.Job, n*each)
	for tenant := range n {
		for i, job := range fleet.Series(fmt.Sprint("big", tenant), each, work) {
			if inTurn {
				jobs[i*n+tenant] = job
			} else {
				jobs[tenant*each+i] = job
			}
		}
	}
	return jobs
}

// displacement returns the furthest that any of the jobs has started from its own place among them.
func displacement(jobs []fleet.Job, starts []start) (most int) {
	places := make(map[string]int, len(jobs))
	for i, job := range jobs {
		places[job.Name] = i
	}
	at := 0
	for _, s := range starts {
		if own, counts := places[s.Name]; counts {
			most = max(most, own-at, at-own)
			at++
		}
	}
	return most
}
