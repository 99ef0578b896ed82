package parking

import (
	"cmp"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Turn is a job's time with its lock, during which the jobs behind it are woken. Of
// several locks it is about the one with the most sleeping jobs.
type Turn struct {
	wait        *JobWait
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
	p, r, status := j.parker, lock.request, lock.request.View().Status
	t := &Turn{wait: j, lock: lock, start: time.Now(), usualHold: status.Hold, hot: min(status.Asleep, 1)}
	p.slots.AddHot(t.hot)
	// After a long hold, a wake at the release would leave the lock idle for a delivery.
	if lead := p.settings.Lead; status.Hold > lead && lead > 0 {
		t.cancelTimer = p.session.Tasks().After(status.Hold-lead, func() {
			if n := p.slots.WakeAhead(lead, lead); n > 0 && r.View().Phase == session.Holding {
				p.session.Send(store.Tend{Lock: r.Lock(), WakeAhead: n})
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
	p := t.wait.parker
	return p.slots.WakeAhead(p.settings.Lead, t.lock.pace(cmp.Or(t.usualHold, time.Since(t.start))))
}

// End is called after the release.
func (t *Turn) End() {
	if t == nil {
		return
	}
	if t.cancelTimer != nil {
		t.cancelTimer()
	}
	t.wait.parker.slots.AddHot(-t.hot)
}
