package httplock_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

// wantLocked checks the locks of both spellings of account 7.
func wantLocked(t *testing.T, locks *core.Client, want bool) {
	t.Helper()
	for _, name := range []string{"account:007", "account:7"} {
		if got := locktest.Inspect(t, locks, name).Locked; got != want {
			t.Errorf("%s is locked: %t, want %t", name, got, want)
		}
	}
}

func TestALeaseOnAnotherSpellingIsDetachedAndResumedWhole(t *testing.T) {
	t.Parallel()
	locks, ctx := newLocks(t), t.Context()
	var id string
	var token int64
	wantStatus(t, httplock.New(locks, account, httplock.WithLock(core.WithTTL(time.Hour)))(during(func(r *http.Request) {
		lease, _ := core.FromContext(r.Context())
		var err error
		token = lease.Token()
		id, err = lease.Detach(ctx)
		expect.OK(t, err)
	})), withID(t, "007"), http.StatusNoContent)
	wantLocked(t, locks, true)

	lease, err := locks.Resume(ctx, "account:007", id)
	expect.OK(t, err)
	id, err = lease.Detach(ctx)
	expect.OK(t, err)
	lease, err = locks.Resume(ctx, "account:007", id)
	expect.OK(t, err)
	if lease.Token() != token {
		t.Errorf("the token is %d, want %d", lease.Token(), token)
	}
	expect.OK(t, errors.Join(lease.Extend(ctx, time.Hour), lease.Release(ctx)))
	wantLocked(t, locks, false)
}

func TestADetachThatStopsHalfwayLeavesBothLocksToTheRequest(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	locks := inMemory(t, core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventDetached {
			cancel()
		}
	})))
	wantStatus(t, httplock.New(locks, account, httplock.WithLock(core.WithTTL(time.Hour)))(during(func(r *http.Request) {
		lease, _ := core.FromContext(r.Context())
		if _, err := lease.Detach(ctx); !errors.Is(err, context.Canceled) || r.Context().Err() != nil {
			t.Errorf("got %v, and the handler's context has %v", err, r.Context().Err())
		}
		wantLocked(t, locks, true)
	})), withID(t, "007"), http.StatusNoContent)
	wantLocked(t, locks, false)
}
