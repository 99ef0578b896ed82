package parking

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Once a look-ahead has parked jobs on a lock, a limit on a job's wait leaves out the time in which
// that lock has mostly waited for workers: see [store.IdleID].

// minExtension keeps jobs with a short limit from coming back all the time. It is also the least time
// that must have counted against such a job, since a lock can be full for a moment between two turns.
const minExtension = time.Second

// Extension implements [session.Exit].
func (j *JobWait) Extension(ctx context.Context, r *session.Request, limit time.Duration) time.Duration {
	switch {
	case j.delivery.Pinned: // it cannot be parked for the extra time
		return 0
	case r.Arrival().Excused:
		return max(limit, minExtension)
	default:
		return j.parker.extension(ctx, r.Lock(), limit)
	}
}

// extension returns what is left of a limit that has run out by the clock.
func (p *Parker) extension(ctx context.Context, lock string, limit time.Duration) time.Duration {
	limit = max(limit, minExtension)
	result, err := p.session.Call(ctx, store.LookUp{Lock: lock, ID: store.IdleID})
	if err != nil { // giving up would cost the job an attempt
		return minExtension
	}
	for _, idle := range result.Entries {
		if counted := result.Now.Sub(idle.Since); counted < limit {
			return max(limit-max(counted, 0), minExtension)
		}
	}
	return 0
}
