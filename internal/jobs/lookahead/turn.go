package lookahead

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// minTurnTTL is how long a process that dies during a page keeps the others from theirs. After a slow page
// the TTL is longer, since a store that is too slow to extend it would cut off every page.
const minTurnTTL = 2 * time.Second

// takeTurn obtains the lock of a queue's look-ahead, and extends it until ctx ends. Processes take turns,
// since two that worked on the same page would take over each other's places.
func (s *Scanner) takeTurn(ctx context.Context, queue string, ttl time.Duration, lost onLoss) (_ *session.Request, granted store.Time, _ error) {
	digest := sha256.Sum256([]byte(parking.Key(jobdriver.Job{Namespace: s.parker.Namespace(), Queue: queue})))
	turn, view, err := s.session.Obtain(ctx, session.Wait{
		Lock: store.OwnLockPrefix + hex.EncodeToString(digest[:8]), Terms: store.Terms{Weight: 1, Limit: 1, TTL: ttl},
		Start: time.Now(), Limit: session.Forever, Observer: lost,
	})
	if err != nil {
		return nil, 0, err
	}
	s.session.Tasks().Go(func() {
		// With sleeps, the time that each call takes would add up, and the lock would lapse.
		for ticks := time.Tick(ttl / 2); ; {
			select {
			case <-ticks:
				_ = turn.Extend(ctx, ttl/2) // lost hears what comes of a failure
			case <-ctx.Done():
				return
			}
		}
	})
	return turn, view.Status.Granted, nil
}

// onLoss observes a request that is no user's.
type onLoss func()

func (onLoss) Queued(*session.Request)        {}
func (f onLoss) Lost(*session.Request, error) { f() }
