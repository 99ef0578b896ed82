package faults

import (
	"cmp"
	"context"
	"slices"
	"time"
)

const (
	// mayIdle is two graces for absent jobs, and as much again twice over for
	// faults and a busy machine.
	mayIdle = 6 * grace
	// glance is the time between two looks at a lock.
	glance = 100 * time.Millisecond
)

// spell is a time in which a lock was granted to nobody.
type spell struct {
	lock  string
	token int64 // of the grant before it
	from  instant
	// wasted is for how much of it a job that could run was in line, such as job.
	wasted time.Duration
	job    job
}

// watchIdling looks at a lock until ctx ends, and returns its wasteful spells.
func (r *run) watchIdling(ctx context.Context, lock string) (spells []spell) {
	var current spell
	for last := now(); ctx.Err() == nil; time.Sleep(glance) {
		info, err := r.locks.Inspect(ctx, lock)
		// A longer step means that this process or Redis stood still.
		at := now()
		step := min(at.sub(last), 2*glance)
		last = at
		switch {
		case err != nil || info.Holders > 0 || info.LastToken != current.token:
			if current.wasted > 0 {
				spells = append(spells, current)
			}
			current = spell{lock: lock, token: info.LastToken, from: at}
		case info.Queued() && info.Quarantine == 0:
			if j, found := r.jobThatCouldRun(ctx, lock); found {
				current.wasted, current.job = current.wasted+step, j
			}
		}
	}
	return append(spells, current)
}

func (r *run) jobThatCouldRun(ctx context.Context, lock string) (job, bool) {
	for request, err := range r.locks.Line(ctx, lock) {
		if err != nil {
			break
		}
		if j, known := r.lookUp(request.Job); known && r.ledger.expects(j) && j.waits(ctx) {
			return j, true
		}
	}
	return job{}, false
}

// expects reports whether a wake should bring the job. One that could not get in
// line, or whose park Redis may have forgotten, returns in its own time.
func (l *ledger) expects(j job) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	back, paused := l.putBack[j.key()], j.queue == pausedQueue && l.paused == j.system
	return back.Parked && back.At > l.lostUpTo && !paused && l.removed[j.key()] == 0
}

func (r *run) checkIdling() {
	s := slices.MaxFunc(r.spells, func(a, b spell) int { return cmp.Compare(a.wasted, b.wasted) })
	r.t.Logf("a free lock idled for at most %v, and may for %v", s.wasted, mayIdle)
	if s.wasted > mayIdle {
		r.t.Errorf("idling: %s was free from %v for %v, while job %s could have run", s.lock, s.from, s.wasted, s.job.key())
	}
}
