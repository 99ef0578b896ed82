package parking

import (
	"cmp"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/jobs/pacing"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Turn is a job's time with its lock, during which the jobs behind it are woken. Of
// several locks it is about the one with the most sleeping jobs.
type Turn struct {
	parker      *Parker
	pacer       pacing.Pacer
	lock        jobLock
	start       time.Time
	usualHold   time.Duration // the lock's, or zero if it is not known
	hot         int           // 1 if parked jobs are behind it
	cancelTimer func()
}

// BeginTurn is called when the job starts. It returns nil if the job has only re-entered
// its locks.
func (j *JobWait) BeginTurn() *Turn {
	if len(j.locks) == 0 {
		return nil
	}
	lock := slices.MaxFunc(j.locks, func(a, b jobLock) int {
		return cmp.Compare(a.request.View().Status.Asleep, b.request.View().Status.Asleep)
	})
	s, r, status := j.parker.session, lock.request, lock.request.View().Status
	t := &Turn{parker: j.parker, pacer: j.pacer, lock: lock, start: time.Now(), usualHold: status.Hold, hot: min(status.Asleep, 1)}
	t.pacer.AddHot(t.hot)
	if after, ok := t.pacer.EarlyWake(status.Hold); ok {
		t.cancelTimer = s.Tasks().After(after, func() {
			if n := t.pacer.WakeAhead(t.pacer.Lead, 1); n > 0 && r.View().Phase == session.Holding {
				s.Send(store.Check{Lock: r.Lock(), WakeAhead: n})
			}
		})
	}
	return t
}

// WakeAhead says how much of the line the release of r should wake.
func (t *Turn) WakeAhead(r *session.Request) int {
	if t == nil || r != t.lock.request {
		return 0
	}
	return t.pacer.WakeAhead(t.lock.pace(cmp.Or(t.usualHold, time.Since(t.start))), t.lock.capacity())
}

// End is called after the release.
func (t *Turn) End() {
	if t == nil {
		return
	}
	if t.cancelTimer != nil {
		t.cancelTimer()
	}
	t.pacer.AddHot(-t.hot)
	// A worker that finds its queue empty does not look again for a while. So it is kept until the job
	// that this one has woken is there.
	if t.hot > 0 {
		t.parker.wakes.flush(t.pacer.Lead / 4)
	}
}
