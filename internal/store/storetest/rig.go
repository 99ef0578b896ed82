// Package storetest holds every [store.Store] to the same rules.
package storetest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Client is the id of a rig's client.
const Client = "me"

// Opener returns a new, empty store of [Client] that goes by clock.
type Opener func(tb testing.TB, clock store.Clock, listener store.Listener) store.Store

// Notification is a status that a store sent without being asked.
type Notification struct {
	ID     string
	Status store.Status
}

// Rig drives one store on a clock that the test moves.
type Rig struct {
	Store              store.Store
	tb                 testing.TB
	now, quarantineEnd atomic.Int64

	relayed       chan store.Wake
	mu            sync.Mutex
	notifications []Notification
}

// NewRig opens a store, and waits until its notifications arrive.
func NewRig(tb testing.TB, open Opener) *Rig {
	tb.Helper()
	r := &Rig{tb: tb, relayed: make(chan store.Wake, 8)}
	r.now.Store(1_800_000_000_123_457) // 16 digits, none of which Lua may drop
	r.Store = open(tb, r, listener{r})
	testserver.Eventually(tb, "the store listens", func() bool {
		return !r.Do(store.Inspect{Lock: "any"}).MustPoll
	})
	return r
}

// Now reads the rig's clock.
func (r *Rig) Now() store.Time { return store.Time(r.now.Load()) }

// QuarantineLeft implements [store.Clock].
func (r *Rig) QuarantineLeft() time.Duration { return store.Time(r.quarantineEnd.Load()).Sub(r.Now()) }

// Quarantine bars grants for d from now, in a store that has a quarantine.
func (r *Rig) Quarantine(d time.Duration) { r.quarantineEnd.Store(int64(r.Now().Add(d))) }

// Advance moves the rig's clock.
func (r *Rig) Advance(d time.Duration) { r.now.Add(d.Microseconds()) }

// Try applies op and waits for its outcome.
func (r *Rig) Try(op store.Op) (result store.Result, err error) {
	done := make(chan struct{})
	r.Store.Submit(context.Background(), op, func(res store.Result, e error) {
		result, err = res, e
		close(done)
	})
	<-done
	return result, err
}

// Do is Try for an op that must not fail.
func (r *Rig) Do(op store.Op) store.Result {
	r.tb.Helper()
	result, err := r.Try(op)
	if err != nil {
		r.tb.Fatalf("%+v: %v", op, err)
	}
	return result
}

// Notifications returns the notifications sent since the last call.
func (r *Rig) Notifications() []Notification {
	r.tb.Helper()
	// A relayed wake takes the same way, so it arrives after all of them.
	r.Do(store.Relay{Lock: "barrier", Namespace: "none", Wake: store.Wake{Job: "j", Marker: "m", Client: Client}})
	testserver.Receive(r.tb, r.relayed)
	r.mu.Lock()
	defer r.mu.Unlock()
	notifications := r.notifications
	r.notifications = nil
	return notifications
}

type listener struct{ *Rig }

func (l listener) Notify(id string, status store.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.notifications = append(l.notifications, Notification{id, status})
}

func (l listener) Relayed(_ string, wake store.Wake) { l.relayed <- wake }
func (listener) HasHolders() bool                    { return false }
func (listener) Resync()                             {}
func (listener) Breaker(_, _ string)                 {}
