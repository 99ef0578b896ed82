package session

import (
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/memstore"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// start returns a session on a store in memory, closed when the test ends.
func start(t *testing.T, liveness time.Duration) *Session {
	t.Helper()
	s, err := New(Config{Client: "me", Liveness: liveness}, func(l store.Listener) (store.Store, error) { return memstore.New(nil).Open("me", l), nil })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// losses is an observer that passes on the requests that are lost.
type losses chan *Request

func (losses) Queued(*Request) {}

func (l losses) Lost(r *Request, _ error) { l <- r }

func TestSlowWaitersDelayNoHoldersRenewalAndNoTick(t *testing.T) {
	const holders, waiters, liveness = 20, 100, time.Hour
	s, lost := start(t, liveness), make(losses, holders)
	// The store has never heard of these requests, so a renewal ends them.
	addDue := func(state store.State) *Request {
		id := s.NewID()
		r := s.newRequest(id, id, 1, 1, lost)
		if err := s.register(r); err != nil {
			t.Fatal(err)
		}
		status := store.Status{State: state, Now: 1, Token: 1, Check: store.Time(1).Add(liveness)}
		r.handle(joined{sent: time.Now().Add(-liveness / 2), result: store.Result{Status: status}})
		return r
	}
	var slow []*Request
	for range waiters {
		r := addDue(store.Waiting)
		r.mu.Lock() // stops a tick that gets to it
		slow = append(slow, r)
	}
	unblock := sync.OnceFunc(func() {
		for _, r := range slow {
			r.mu.Unlock()
		}
	})
	defer unblock()

	ended := make(chan struct{}, 2)
	for range cap(ended) {
		for range holders {
			addDue(store.Held)
		}
		go func() {
			s.renewDue()
			ended <- struct{}{}
		}()
		for range holders {
			testserver.Receive(t, lost)
		}
	}
	// One tick is stuck among the waiters, and the other leaves them to it.
	testserver.Receive(t, ended)
	unblock()
	testserver.Receive(t, ended)

	late := addDue(store.Waiting)
	s.renewDue()
	testserver.Eventually(t, "the next tick renews waiters again", func() bool { return late.View().Phase == Ended })
}
