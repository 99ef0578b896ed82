package report

import (
	"context"
	"iter"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// maxTimed bounds the waiters of a line among which the oldest is looked for. It is the first of
// them, unless priorities or turns between tenants have put others ahead.
const maxTimed = 64

// Line is a lock, and how its line moves.
type Line struct {
	Lock
	// Oldest is the longest wait in it, and Stalled how much of that has passed since the last grant.
	// A wait for the lock's rate is no stall.
	Oldest, Stalled time.Duration
}

// Lines is [Scan] with those times.
func Lines(ctx context.Context, locks *core.Client, prefix string) iter.Seq2[Line, error] {
	return inBatches(Scan(ctx, locks, prefix), func(lock Lock) (Line, error) {
		line := Line{Lock: lock}
		if lock.InLine() == 0 {
			return line, nil
		}
		waiters, err := first(locks.Line(ctx, lock.Name), maxTimed)
		if err != nil && !IsUnreadable(err) {
			return line, err
		}
		now, lastGrant := lock.Counted.JoinedBy, time.UnixMicro(lock.Counted.LastToken) // a token is at least its time
		for _, r := range waiters {
			line.Oldest = max(line.Oldest, now.Sub(r.Since))
		}
		// A line that waits for another lock is as stalled as that one, which is counted too.
		if lock.NextGrant == 0 && len(waiters) > 0 && (lock.Holding > 0 || waiters[0].WaitsFor == "") {
			line.Stalled = max(min(line.Oldest, now.Sub(lastGrant)), 0)
		}
		return line, nil
	})
}

// Front is a sequence, and whether its first job waits in the lock's line.
type Front struct {
	core.Sequence
	InLine bool
}

// Fronts is [core.Client.Sequences] with that.
func Fronts(ctx context.Context, locks *core.Client, prefix string) iter.Seq2[Front, error] {
	return inBatches(locks.Sequences(ctx, prefix), func(s core.Sequence) (Front, error) {
		if s.First.State != jobdriver.Ready {
			return Front{Sequence: s}, nil
		}
		info, _ := locks.Inspect(ctx, s.First.Lock) // one lock that cannot be read must not hide the rest
		return Front{s, info.Parked > 0}, nil
	})
}
