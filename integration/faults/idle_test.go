package faults

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/core"
)

const (
	// mayIdle is two graces for absent jobs, and as much again twice over for
	// faults and a busy machine.
	mayIdle = 6 * grace
	// glance is the time between two looks at a lock.
	glance = 100 * time.Millisecond
	// maxPutBack is how long a job that could not get in line may stay away.
	maxPutBack = 5 * time.Second
)

// spell is a time in which a lock was granted to nobody.
type spell struct {
	lock  string
	token int64 // of the grant before it
	from  instant
	// wasted is for how much of it a job that could run was in line.
	wasted time.Duration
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
		case info.Queued() && r.hasJobThatCouldRun(ctx, lock):
			current.wasted += step
		}
	}
	return append(spells, current)
}

func (r *run) hasJobThatCouldRun(ctx context.Context, lock string) bool {
	for request, err := range r.locks.Line(ctx, lock) {
		if err != nil {
			break
		}
		if j, due := r.dueJob(request.Job); due && j.system.waits(ctx, j) {
			return true
		}
	}
	return false
}

// dueJob looks a job up, and reports false if the test knows why it cannot come.
func (r *run) dueJob(listed core.Job) (j job, due bool) {
	var system jobSystem = r.asynq
	if strings.HasPrefix(listed.Namespace, "river:") {
		system = r.river
	}
	l, key := r.ledger, system.key(listed.ID)
	l.update(func() {
		j, due = l.jobs[key]
		paused := j.queue == pausedQueue && l.paused == system
		due = due && !paused && l.removed[key] == 0 && now().sub(l.putBack[key]) > maxPutBack
	})
	return j, due
}

// longestIdling returns the spell that wasted the most, of those that no loss
// explains. Redis may forget the index of locks with parked jobs, and keep the
// lock; the jobs then return at their back-stop.
func longestIdling(spells []spell, losses []loss) (longest spell) {
	for _, s := range spells {
		excused := slices.ContainsFunc(losses, func(l loss) bool {
			return l.lastToken == 0 && s.from >= l.from.add(-mayIdle) && s.from <= l.to.add(liveness)
		})
		if !excused && s.wasted > longest.wasted {
			longest = s
		}
	}
	return longest
}

func (r *run) checkIdling() {
	s := longestIdling(r.spells, r.losses)
	r.t.Logf("a free lock idled for at most %v, and may for %v", s.wasted, mayIdle)
	if s.wasted > mayIdle {
		r.t.Errorf("idling: %s was free from %v for %v, while a job that could run waited", s.lock, s.from, s.wasted)
	}
}
