package parking

import (
	"cmp"
	"time"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Turn is a job's time with its lock, during which the jobs behind it are woken.
type Turn struct {
	wait        *JobWait
	start       time.Time
	usualHold   time.Duration // the lock's, or zero if it is not known
	hot         int           // 1 if parked jobs are behind it
	cancelTimer func()
}

// BeginTurn is called when the job starts under the holder r.
func (j *JobWait) BeginTurn(r *session.Request) *Turn {
	p, status := j.parker, r.View().Status
	t := &Turn{wait: j, start: time.Now(), usualHold: status.Hold, hot: min(status.Asleep, 1)}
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

// WakeAhead says how much of the line the job's release should wake.
func (t *Turn) WakeAhead() int {
	p := t.wait.parker
	return p.slots.WakeAhead(p.settings.Lead, t.wait.pace(cmp.Or(t.usualHold, time.Since(t.start))))
}

// End is called after the release.
func (t *Turn) End() {
	if t.cancelTimer != nil {
		t.cancelTimer()
	}
	t.wait.parker.slots.AddHot(-t.hot)
}
