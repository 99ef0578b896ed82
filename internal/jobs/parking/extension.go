package parking

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// Once a look-ahead has parked jobs on a lock, a limit on a job's wait leaves out the time in which
// that lock has rather waited for workers: see [store.IdleID].

// minExtension keeps jobs with a short limit from coming back all the time.
const minExtension = time.Second

// Extension implements [session.Exit].
func (j *JobWait) Extension(ctx context.Context, limit time.Duration) time.Duration {
	names := slicex.Map(j.locks, func(l jobLock) string { return l.name })
	return j.parker.extension(ctx, limit, names, j.next)
}

// extension returns what is left of a limit that has run out by the clock, for a job that waits for one of
// its locks. It may have spent its time on any of them.
func (p *Parker) extension(ctx context.Context, limit time.Duration, locks []string, awaited int) time.Duration {
	answers := slicex.Map(locks, func(lock string) session.Answer {
		return p.session.Start(ctx, store.LookUp{Lock: lock, ID: store.IdleID})
	})
	var left time.Duration
	var enrolled, reserved bool
	for i, answer := range answers {
		result, err := p.session.Await(ctx, answer)
		if err != nil {
			return minExtension // giving up would cost the job an attempt
		}
		reserved = reserved || i == awaited && result.Census.Reserved != 0
		for _, idle := range result.Entries {
			enrolled, left = true, max(left, limit-result.Now.Sub(idle.Since))
		}
	}
	switch {
	case enrolled && reserved:
		return max(left, limit, minExtension)
	case left > 0:
		return max(left, minExtension)
	default:
		return 0
	}
}
