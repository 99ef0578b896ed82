package faults

import (
	"context"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"
)

// feedMerging enqueues rounds of jobs to be coalesced until ctx ends. Each round
// has a lock of its own, so that no later job's run can stand in for a lost one.
func (r *run) feedMerging(ctx context.Context, random *rand.Rand) {
	for round := 0; ctx.Err() == nil; round++ {
		r.mergeRound(ctx, random, "merging:"+strconv.Itoa(round))
		time.Sleep(liveness / 4)
	}
}

// mergeRound offers jobs every wrong waiter to give way to: a plain caller, a job
// of another type or system, and one that has been removed.
func (r *run) mergeRound(ctx context.Context, random *rand.Rand, lock string) {
	ctx, cancel := context.WithTimeout(ctx, 2*liveness)
	defer cancel()
	lease, err := r.locks.TryAcquire(ctx, lock)
	if err != nil {
		return
	}
	var plain sync.WaitGroup
	defer plain.Wait()
	defer lease.Release(ctx) //nolint:errcheck // it goes on in the background if it must
	plain.Go(func() { _ = r.locks.Do(ctx, lock, func(context.Context) error { return nil }) })

	system := r.systems()[random.IntN(2)]
	// settle waits until the job is parked or skipped.
	settle := func(j job) job {
		for ctx.Err() == nil && !r.steady.HExists(ctx, finished, j.key()).Val() && !r.isInLine(ctx, j) {
			time.Sleep(20 * time.Millisecond)
		}
		return j
	}
	first := settle(r.enqueue(job{system: system, queue: mergingQueue, kind: "a", lock: lock}))
	if random.IntN(2) == 0 {
		time.Sleep(liveness / 3) // for its put-back to be stored
		r.remove(first, random.IntN(2) == 0)
	}
	var later []job
	for _, kind := range []string{"a", "b", "a"} {
		later = append(later, r.enqueue(job{system: system, queue: mergingQueue, kind: kind, lock: lock}))
	}
	later = append(later, r.enqueue(job{system: r.systems()[random.IntN(2)], queue: mergingQueue, kind: "b", lock: lock}))
	for _, j := range later {
		settle(j)
	}
}

func (r *run) isInLine(ctx context.Context, j job) bool {
	for request, err := range r.locks.Line(ctx, j.lock) {
		if found, _ := r.lookUp(request.Job); err == nil && found == j {
			return true
		}
	}
	return false
}

// fate is what became of a job that could be coalesced. Its instants may be zero.
type fate struct {
	job
	started, removed instant
}

func (f fate) skipped() bool { return f.started == 0 && f.removed == 0 }

// unserved returns the skipped jobs whose work was never done: no job of their
// kind started after they were enqueued, or was removed after that.
func unserved(fates []fate) (lost []fate) {
	type work struct {
		system     jobSystem
		lock, kind string
	}
	latest := map[work]instant{}
	for _, f := range fates {
		w := work{f.system, f.lock, f.kind}
		latest[w] = max(latest[w], f.started, f.removed)
	}
	for _, f := range fates {
		if f.skipped() && latest[work{f.system, f.lock, f.kind}] < f.enqueued {
			lost = append(lost, f)
		}
	}
	return lost
}

func (r *run) checkCoalescing() {
	starts := r.steady.HGetAll(r.t.Context(), started).Val()
	var fates []fate
	skipped := 0
	for key, j := range r.ledger.jobs {
		if j.queue != mergingQueue {
			continue
		}
		at, _ := strconv.ParseInt(starts[key], 10, 64) // zero if it never started
		f := fate{job: j, started: instant(at), removed: r.ledger.removed[key]}
		if fates = append(fates, f); f.skipped() {
			skipped++
		}
	}
	r.t.Logf("%d of %d jobs were coalesced", skipped, len(fates))
	if skipped == 0 {
		r.t.Error("coalescing: no job was coalesced, so nothing was checked")
	}
	for _, f := range unserved(fates) {
		r.t.Errorf("coalescing: job %s on %s, enqueued at %v, was skipped and no run followed", f.key(), f.lock, f.enqueued)
	}
}
