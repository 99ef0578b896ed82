package session

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/memstore"
)

// lifting is a store, its clock and an observer. It is in quarantine until a request has
// joined the line, and does not tell that request of the end.
type lifting struct {
	store.Store
	losses
	over atomic.Bool
}

func (*lifting) Now() store.Time { return store.Time(time.Now().UnixMicro()) }

func (l *lifting) QuarantineLeft() time.Duration {
	if l.over.Load() {
		return 0
	}
	return time.Hour
}

func (l *lifting) Queued(*Request) { l.over.Store(true) }

func (l *lifting) Submit(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	return l.Store.Submit(ctx, op, func(result store.Result, err error) {
		if left := l.QuarantineLeft(); left > 0 {
			result.QuarantineEnd = result.Now.Add(left)
		}
		done(result, err)
	})
}

func (l *lifting) SubmitHere(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	return l.Submit(ctx, op, done)
}

// The default wait over HTTP is as long as the default quarantine, so the two often end together.
func TestAWaitThatEndsWithAQuarantineBlamesIt(t *testing.T) {
	l := new(lifting)
	s, err := New(Config{Client: "me", Liveness: time.Hour, MaxWaiters: 1}, func(listener store.Listener) (store.Store, error) {
		l.Store = memstore.New(l).Open("me", listener)
		return l, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	_, _, err = s.Obtain(t.Context(), Wait{
		Lock: "k", Terms: store.Terms{Weight: 1, Limit: 1}, Start: time.Now(), Limit: 100 * time.Millisecond, Observer: l,
	})
	if busy, ok := errors.AsType[*BusyError](err); !ok || !busy.Quarantined {
		t.Errorf("got %#v", err)
	}
}
