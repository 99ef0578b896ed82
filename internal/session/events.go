package session

import (
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// event is something that happens to a request. They come in any order, and on
// any goroutine.
type event interface{ isEvent() }

// From the store. A pointer to a result would move that to the heap.
type (
	// joined is the outcome of the request's Acquire.
	joined struct {
		sent   time.Time
		result store.Result
		err    error
	}
	// replied is the reply to an operation that renewed it.
	replied struct {
		sent   time.Time
		result store.Result
	}
	// renewalFailed is the error of a renewal.
	renewalFailed struct {
		sent time.Time
		err  error
	}
	// notified is a status that came without a renewal.
	notified struct{ status store.Status }
	// releaseAnswered is the outcome of its release, as its caller saw it.
	releaseAnswered struct{ receipt receipt }
)

// From timers.
type (
	// timerFired is the request's own timer: a holder's deadline, or a waiter's check.
	timerFired struct{}
	// ticked is the session's timer, which renews the requests that are due.
	ticked struct{}
)

// From callers.
type (
	// rechecked asks for a renewal now, since news may have been missed.
	rechecked struct{}
	// ended gives the request up. The store keeps it until it is released.
	ended struct{ cause error }
	// handedOver ends a request that is not to be released, since it has been
	// detached, parked or removed.
	handedOver struct{ detached bool }
	// releasing asks for the release of a request that has ended.
	releasing struct{}

	// watched and unwatched add and remove a [Watcher].
	watched   struct{ watcher Watcher }
	unwatched struct{ watcher Watcher }

	// extending asks for the TTL that an extension by d comes to.
	extending struct{ d time.Duration }
	// extendFailed says that the extension by d to total was not confirmed.
	extendFailed struct{ d, total time.Duration }
	// reentered counts a re-entry.
	reentered struct{}
	// detaching offers a secret, which stands unless the request has one.
	detaching struct{ secret string }
)

func (joined) isEvent()          {}
func (replied) isEvent()         {}
func (notified) isEvent()        {}
func (timerFired) isEvent()      {}
func (ticked) isEvent()          {}
func (rechecked) isEvent()       {}
func (renewalFailed) isEvent()   {}
func (ended) isEvent()           {}
func (handedOver) isEvent()      {}
func (watched) isEvent()         {}
func (unwatched) isEvent()       {}
func (extending) isEvent()       {}
func (extendFailed) isEvent()    {}
func (reentered) isEvent()       {}
func (detaching) isEvent()       {}
func (releasing) isEvent()       {}
func (releaseAnswered) isEvent() {}

// effects is what [Request.handle] must do after an event, and what the event's
// sender gets to know.
type effects struct {
	was, phase Phase
	cause      error // why it has ended, if it has

	alarm    time.Time // when the timer should next fire, if that has changed
	renew    bool      // a renewal is to be sent
	urgent   bool      // a waiter's renewal may bring its grant
	watchers []Watcher // to be told the cause
	lost     bool      // a hold has ended by none of the client's doing
	revoked  bool      // an operator has ended it, and the store waits for word of that

	// For releasing: whether to send the release, and what it must allow for.
	release, again, mayBeInFlight, withdrawal bool
	matters                                   time.Duration
	// For releaseAnswered.
	released Released
	// For extending, reentered and detaching.
	ttl       time.Duration
	reentries int
	secret    string
	err       error
}
