package session

import (
	"context"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// releaseTimeout is how long a call waits for its release even if its context
// has ended. After that the release goes on in the background.
const releaseTimeout = 150 * time.Millisecond

// receipt is the part of a release's result that matters. The whole would be a
// tenth of what a lock and its release allocate.
type receipt struct {
	state                    store.State
	again                    bool // an earlier release was not confirmed
	paused                   bool
	now, turn, quarantineEnd store.Time
	ahead                    int
	blocker                  *store.Entry
	err                      error
}

// Releasing is a release on its way. The zero value means that none was needed.
type Releasing struct {
	request *Request
	answer  <-chan receipt
	sent    time.Time
	again   bool
}

// Released is how a release ended.
type Released struct {
	// Cause is why the hold had ended, if only the store knew. Err is set if the
	// store did not confirm the release.
	Cause, Err error
	// Reported says that the end of this hold is no news: the observer has heard
	// of its loss, or the caller of an earlier release.
	Reported bool
}

// ReleaseOptions are the caller's part of a release.
type ReleaseOptions struct {
	// WakeAhead and Unused are those of [store.Release].
	WakeAhead int
	Unused    bool
	// Here says that the caller will only wait for the answer.
	Here bool
}

// Release sends the release of a request that has ended, unless one is confirmed
// or still awaited.
func (r *Request) Release(how ReleaseOptions) Releasing {
	fx := r.handle(releasing{})
	if !fx.release {
		return Releasing{}
	}
	answer, sent := make(chan receipt, 1), time.Now()
	op := store.Release{Lock: r.lock, ID: r.id, WakeAhead: how.WakeAhead, Unused: how.Unused, MayBeInFlight: fx.mayBeInFlight, Withdrawal: fx.withdrawal}
	r.session.persist(r.context(context.Background()), op, how.Here, sent, fx.matters, func(result store.Result, err error) {
		answer <- receipt{
			state: result.State, now: result.Now, turn: result.Turn, quarantineEnd: result.QuarantineEnd,
			paused: result.Paused, ahead: result.Ahead, blocker: result.Blocker, err: err,
		}
	})
	return Releasing{request: r, answer: answer, sent: sent, again: fx.again}
}

// Withdraw ends a request that nobody will use, and takes it out of the lock. A
// grant that raced with it passes to the next in line.
func (r *Request) Withdraw() Releasing {
	// Close withdraws too, and must wait even if this call is the one that sends.
	r.session.tasks.Begin()
	defer r.session.tasks.End()
	r.End(context.Canceled)
	return r.Release(ReleaseOptions{})
}

// Await waits for the store's answer until ctx ends, but at least until
// releaseTimeout after the release was sent.
func (rel Releasing) Await(ctx context.Context) Released {
	if rel.answer == nil {
		return Released{Reported: true}
	}
	var got receipt
	select {
	case got = <-rel.answer:
	case <-ctx.Done():
		var answered bool
		got, answered = rel.within(releaseTimeout - time.Since(rel.sent))
		if !answered {
			got.err = fmt.Errorf("%w: the release of %q is not confirmed yet: %w", store.ErrUnavailable, rel.request.lock, ctx.Err())
		}
	}
	got.again = rel.again
	return rel.request.handle(releaseAnswered{got}).released
}

// within waits at most d for the answer, and reports whether it came.
func (rel Releasing) within(d time.Duration) (receipt, bool) {
	select {
	case got := <-rel.answer:
		return got, true
	case <-time.After(max(d, time.Millisecond)):
		return receipt{}, false
	}
}
