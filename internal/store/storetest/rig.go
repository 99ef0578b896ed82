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
type Opener func(tb testing.TB, clock func() store.Time, listener store.Listener) store.Store

// Notice is a status that a store sent without being asked.
type Notice struct {
	ID     string
	Status store.Status
}

// Rig drives one store on a clock that the test moves.
type Rig struct {
	Store store.Store
	tb    testing.TB
	now   atomic.Int64

	relayed chan store.Wake
	mu      sync.Mutex
	notices []Notice
}

// NewRig opens a store, and waits until its notices arrive.
func NewRig(tb testing.TB, open Opener) *Rig {
	tb.Helper()
	r := &Rig{tb: tb, relayed: make(chan store.Wake, 8)}
	r.now.Store(1_800_000_000_123_457) // 16 digits, none of which Lua may drop
	r.Store = open(tb, r.Now, listener{r})
	testserver.Eventually(tb, "the store listens", func() bool {
		return !r.Do(store.Op{Kind: store.Inspect, Name: "any"}).Deaf
	})
	return r
}

// Now reads the rig's clock.
func (r *Rig) Now() store.Time { return store.Time(r.now.Load()) }

// Advance moves the rig's clock.
func (r *Rig) Advance(d time.Duration) { r.now.Add(d.Microseconds()) }

// Try applies op and waits for its outcome.
func (r *Rig) Try(op store.Op) (result store.Result, err error) {
	done := make(chan struct{})
	r.Store.Submit(context.Background(), &op, func(res store.Result, e error) {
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

// Notices returns the notices sent since the last call.
func (r *Rig) Notices() []Notice {
	r.tb.Helper()
	// A relayed wake takes the same way, so it arrives after all of them.
	r.Do(store.Op{Kind: store.Relay, Name: "barrier", Namespace: "none", Wake: &store.Wake{Job: "j", Marker: "m", Client: Client}})
	testserver.Receive(r.tb, r.relayed)
	r.mu.Lock()
	defer r.mu.Unlock()
	notices := r.notices
	r.notices = nil
	return notices
}

type listener struct{ *Rig }

func (l listener) Notice(id string, status store.Status) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.notices = append(l.notices, Notice{id, status})
}

func (l listener) Relayed(_ string, wake store.Wake) { l.relayed <- wake }
func (listener) Resync()                             {}
func (listener) Breaker(_, _ string)                 {}
