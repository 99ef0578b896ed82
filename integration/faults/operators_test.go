package faults

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// operatorFaults are what people do to locks and jobs.
var operatorFaults = []fault{
	{"forced unlocks", forceUnlocks},
	{"deleted jobs", deleteJobs},
	{"denied commands", denyCommands},
	{"paused queue", pauseQueue},
}

// forceUnlocks evicts the holders that it has seen, some time after it saw them.
// Only those may end early, so the judge blames the eviction of a successor. One worker
// is cut off meanwhile, and so does not hear that it is evicted.
func forceUnlocks(r *run) {
	heal := r.cutOffAHolder()
	defer heal()
	var evictions sync.WaitGroup
	defer evictions.Wait()
	for _, lock := range slices.Concat(busyLocks, []string{"job:0", "job:1"}, tenureLocks()) {
		delay := time.Duration(r.IntN(2)) * 20 * time.Millisecond
		evictions.Go(func() {
			ctx, cancel := context.WithTimeout(r.t.Context(), liveness)
			defer cancel()
			seen, err := r.locks.Inspect(ctx, lock)
			if err != nil || seen.LastToken == 0 {
				return
			}
			time.Sleep(delay)
			from := now()
			_, _ = r.locks.Evict(ctx, lock, core.Selection{LastToken: seen.LastToken}) // after an error it may have worked too
			r.mu.Lock()
			defer r.mu.Unlock()
			r.losses = append(r.losses, loss{from: from, to: now(), lastToken: seen.LastToken, touches: func(name string) bool { return name == lock }})
		})
	}
}

// deleteJobs deletes, archives or cancels a third of the jobs that have not ended.
func deleteJobs(r *run) {
	for _, j := range r.unfinished() {
		if r.IntN(3) == 0 {
			r.remove(j, r.IntN(2) == 0)
		}
	}
}

// denyCommands has scripts fail at each of their commands in turn.
func denyCommands(r *run) {
	commands := []string{"zadd", "zrem", "pexpire", "set", "del", "zlexcount", "zrange", "zrangebylex", "zscore", "pttl", "mget", "time"}
	allow := func(rule string) {
		for _, server := range r.servers {
			server.Do(r.t, "acl", "setuser", "default", rule)
		}
	}
	for _, i := range r.Perm(len(commands)) {
		// The workers seldom meet a single holder in so short a time, so the test does.
		lock := "single:" + commands[i]
		lease, _ := r.patient.TryAcquire(r.t.Context(), lock)
		allow("-" + commands[i])
		r.expectBusy(lock, lease)
		time.Sleep(40 * time.Millisecond)
		allow("+" + commands[i])
		r.expectBusy(lock, lease)
		if lease != nil {
			_ = lease.Release(r.t.Context()) // it goes on in the background if it must
		}
		time.Sleep(40 * time.Millisecond)
	}
}

// expectBusy asks for a lock that holder has, unless that is nil or has ended.
func (r *run) expectBusy(lock string, holder *core.Lease) {
	if holder == nil {
		return
	}
	if second, _ := r.patient.TryAcquire(r.t.Context(), lock); second != nil {
		if holder.Context().Err() == nil {
			r.t.Errorf("exclusion: %s was granted twice", lock)
		}
		_ = second.Release(r.t.Context())
	}
}

// pausedLock is the lock of the jobs whose queue is paused.
const pausedLock = "paused:0"

// pauseQueue puts a job that can run behind many that cannot. The idle check
// times the lock meanwhile.
func pauseQueue(r *run) {
	const absent, kept = 150, 10
	t, ctx, system := r.t, r.t.Context(), r.systems()[r.IntN(2)]
	var lease *core.Lease
	r.within("paused queue: its lock can be taken", func() bool {
		lease, _ = r.patient.TryAcquire(ctx, pausedLock)
		return lease != nil
	})
	if lease == nil {
		return
	}
	awaitLine := func(what string, isComplete func([]core.Request) bool) {
		testserver.Eventually(t, what, func() bool {
			time.Sleep(glance / 2)
			var line []core.Request
			for request := range r.locks.Line(ctx, pausedLock) { // a failure only cuts it short
				line = append(line, request)
			}
			return isComplete(line)
		})
	}
	jobs := make([]job, absent)
	for i := range jobs {
		jobs[i] = r.enqueue(job{system: system, queue: pausedQueue, kind: "a", lock: pausedLock})
	}
	awaitLine("the jobs are in line", func(line []core.Request) bool { return len(line) >= absent })
	r.ledger.update(func() { r.ledger.paused = system })
	expect.OK(t, system.Pause(ctx, pausedQueue))
	present := r.enqueue(job{system: r.systems()[r.IntN(2)], queue: plainQueue, kind: "a", lock: pausedLock})
	// A job that was in a worker at the pause can lose its place on a slow machine, and cannot come for another.
	awaitLine("the job of another queue is in line", func(line []core.Request) bool {
		return slices.ContainsFunc(line, func(request core.Request) bool { return request.Job.Queue == plainQueue })
	})
	_ = lease.Release(ctx) // it goes on in the background if it must
	r.within("paused queue: a job of another queue runs", func() bool { return r.steady.HExists(ctx, finished, present.key()).Val() })

	for _, j := range jobs[kept:] {
		r.remove(j, false)
	}
	expect.OK(t, system.Resume(ctx, pausedQueue))
	r.ledger.update(func() { r.ledger.paused = jobSystem{} })
}
