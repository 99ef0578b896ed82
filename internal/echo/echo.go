// Package echo keeps a subscription working. One can look healthy and hear nothing: it may be on a
// demoted primary, a dead link or a pooler's connection, or publishing may be forbidden. So its
// owner sends test messages to itself, which take the way of the real ones, and only the arrival of
// such an echo counts as proof.
package echo

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/background"
)

var (
	// ErrSilent marks the end of a subscription that heard nothing although the server answers.
	ErrSilent = errors.New("a test message did not arrive")
	// ErrForbidden marks the end of one that the server does not allow.
	ErrForbidden = errors.New("the server does not allow the subscription")
)

// silentLimit is how many subscriptions in a row must be silent before subscribing looks impossible.
const silentLimit = 3

// backoff spaces the subscriptions that fail.
var backoff = background.Backoff{Min: 50 * time.Millisecond, Max: 500 * time.Millisecond, Growth: 1}

// Monitor holds one subscription after another. Set its fields, and then call Run.
type Monitor struct {
	// Listen holds a subscription until that fails or ctx ends.
	Listen func(ctx context.Context) error
	// Timeout is how long after its sending an echo may arrive.
	Timeout time.Duration
	// Changed is called when a subscription is proven, and with its error when such a one has ended.
	Changed func(ended error)
	// Impossible is called when subscribing looks so. The next try comes after Rest.
	Impossible func(error)
	Rest       time.Duration

	hearing atomic.Bool

	heard atomic.Uint64                           // counts the messages
	drop  atomic.Pointer[context.CancelCauseFunc] // ends the subscription; nil without one
}

// Run returns when ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	for since, silent := time.Now(), 0; ctx.Err() == nil; {
		err := m.listen(ctx)
		if m.hearing.Swap(false) {
			m.Changed(err)
			since, silent = time.Now(), 0
		} else if errors.Is(err, ErrSilent) {
			silent++
		}
		pause := backoff.Pause(since)
		if ctx.Err() == nil && (silent >= silentLimit || errors.Is(err, ErrForbidden)) {
			m.Impossible(err)
			pause = m.Rest
		}
		background.Sleep(ctx, pause)
	}
}

func (m *Monitor) listen(life context.Context) error {
	ctx, drop := context.WithCancelCause(life)
	m.drop.Store(&drop)
	defer m.drop.Store(nil)
	drop(m.Listen(ctx))
	return context.Cause(ctx)
}

// Drop ends the subscription, if there is one, so that another is made.
func (m *Monitor) Drop(cause error) {
	if drop := m.drop.Load(); drop != nil {
		(*drop)(cause)
	}
}

// Hearing reports whether an echo has proven the subscription.
func (m *Monitor) Hearing() bool { return m.hearing.Load() }

// Heard notes a message. Any one shows that an echo may only be stuck behind others.
func (m *Monitor) Heard(isEcho bool) {
	m.heard.Add(1)
	if isEcho && !m.hearing.Swap(true) {
		m.Changed(nil)
	}
}

// Expect comes before an echo is sent, and returns the function to call once that has been done. The
// subscription then ends unless it hears something in time. Without a subscription it returns nil.
func (m *Monitor) Expect() (sent func()) {
	before, drop := m.heard.Load(), m.drop.Load()
	if drop == nil {
		return nil
	}
	return func() {
		time.AfterFunc(m.Timeout, func() {
			if m.heard.Load() == before {
				(*drop)(ErrSilent)
			}
		})
	}
}

// Probe calls send at once and then at intervals, until ctx ends, which is that of Listen. send
// reports whether it has sent an echo. Its failure ends the subscription.
func (m *Monitor) Probe(ctx context.Context, interval time.Duration, send func() (bool, error)) {
	for more := true; more; more = background.Sleep(ctx, interval) {
		sent := m.Expect()
		switch did, err := send(); {
		case ctx.Err() != nil: // by now there may be another subscription
		case err != nil:
			m.Drop(err)
		case did && sent != nil:
			sent()
		}
	}
}
