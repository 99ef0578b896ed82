package parking

import (
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// No release comes when a pause ends or a rate allows the next grant. So a client that
// learns of such a time sets an alarm, and checks the lock shortly before it. If that
// client dies, the lock's regular checking takes over.
const (
	// alarmHorizon is how far ahead an alarm is set. Regular checking comes sooner than that.
	alarmHorizon = 2 * time.Second
	// alarmGap has one alarm wake several jobs under a high rate.
	alarmGap = 20 * time.Millisecond
)

// alarms has the earliest alarm of each lock. The zero value is ready.
type alarms struct {
	mu     sync.Mutex
	byLock map[string]alarm
}

type alarm struct {
	at     time.Time
	cancel func()
}

// Upcoming has a job woken in time for its turn. The store's clock has just read now.
func (r *Router) Upcoming(lock string, next store.Upcoming, now store.Time) {
	var lead time.Duration
	if p := r.parkerOf(next.Job); p != nil {
		lead = p.settings.Lead
	}
	switch in := next.At.Sub(now); {
	case in <= 0 || in > alarmHorizon+lead:
	case in > lead:
		r.setAlarm(lock, next, in-lead)
	default:
		r.setAlarm(lock, next, min(in, alarmGap))
	}
}

func (r *Router) setAlarm(lock string, next store.Upcoming, in time.Duration) {
	a, at := &r.alarms, time.Now().Add(in)
	a.mu.Lock()
	defer a.mu.Unlock()
	if earlier, ok := a.byLock[lock]; ok && !earlier.at.After(at) {
		return
	} else if ok {
		earlier.cancel()
	}
	if a.byLock == nil {
		a.byLock = map[string]alarm{}
	}
	a.byLock[lock] = alarm{at, r.session.Tasks().After(in, func() {
		a.mu.Lock()
		if a.byLock[lock].at.Equal(at) {
			delete(a.byLock, lock)
		}
		a.mu.Unlock()
		r.ring(lock, next)
	})}
}

// ring checks a lock for the job next. If another client was first to wake that job, this
// one sets no further alarm, so that their number does not grow with the clients'.
func (r *Router) ring(lock string, next store.Upcoming) {
	op := store.Check{Lock: lock}
	if p := r.parkerOf(next.Job); p != nil {
		op.Lead, op.WakeAhead = p.settings.Lead, p.Pacer(nil).WakeAhead(0, 1)
	}
	r.session.Submit(r.session.Context(), op, func(result store.Result, _ error) {
		switch in := result.Upcoming.At.Sub(result.Now); {
		case len(result.Wakes) > 0:
			r.Upcoming(lock, result.Upcoming, result.Now)
		case result.Upcoming.Job == next.Job && in <= op.Lead: // it cannot be woken ahead
			r.setAlarm(lock, result.Upcoming, max(in, alarmGap))
		case result.Upcoming.Job == next.Job:
			r.Upcoming(lock, result.Upcoming, result.Now)
		}
	})
}
