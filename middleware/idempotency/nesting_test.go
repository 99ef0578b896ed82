package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

func post(ctx context.Context, handler http.Handler, target, key string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequestWithContext(ctx, http.MethodPost, target, nil), httptest.NewRecorder()
	request.Header.Set("Idempotency-Key", key)
	handler.ServeHTTP(reply, request)
	return reply
}

func newGuard(t *testing.T) (*core.Client, func(http.Handler) http.Handler) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	locks := locktest.Client(t, rdb)
	return locks, idempotency.New(locks, rdb, user)
}

func TestOnlyAReplyThatAsksForARetryLeavesTheKeyFree(t *testing.T) {
	_, guard := newGuard(t)
	for _, tc := range []struct {
		status     int
		retryAfter string
		runs       int
	}{{http.StatusTooManyRequests, "", 2}, {http.StatusServiceUnavailable, "1", 2}, {http.StatusServiceUnavailable, "", 1}, {http.StatusAccepted, "1", 1}} {
		runs := 0
		handler := guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			runs++
			w.Header().Set("Retry-After", tc.retryAfter)
			w.WriteHeader(tc.status)
		}))
		for range 2 {
			post(t.Context(), handler, "/", fmt.Sprint(tc.status, "+", tc.retryAfter))
		}
		if runs != tc.runs {
			t.Errorf("%+v: it ran %d times", tc, runs)
		}
	}
}

func TestARefusalByHTTPLockLeavesTheKeyFreeWhateverItsStatus(t *testing.T) {
	locks, guard := newGuard(t)
	account := func(*http.Request) (string, error) { return "account", nil }
	conflict := httplock.WithErrorHandler(func(w http.ResponseWriter, _ *http.Request, _ int, _ error) { w.WriteHeader(http.StatusConflict) })
	locked := httplock.New(locks, account, httplock.WithLock(core.WithWait(0)), conflict)(http.NotFoundHandler())
	// This one has done its own work by the time that its inner request is refused.
	caller := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(post(r.Context(), locked, "/inner", "").Code)
	}))
	lease, err := locks.Acquire(t.Context(), "account")
	expect.OK(t, err)
	refused, called := post(t.Context(), guard(locked), "/", "k"), post(t.Context(), caller, "/", "caller")
	expect.OK(t, lease.Release(t.Context()))
	got := fmt.Sprint(refused.Code, post(t.Context(), guard(locked), "/", "k").Code, called.Code, post(t.Context(), caller, "/", "caller").Code)
	if got != "409 404 409 409" {
		t.Errorf("the statuses are %s", got)
	}
}

func TestTheHandlerSeesTheLocksFurtherOutAndEndsWithAnyOfThem(t *testing.T) {
	locks, guard := newGuard(t)
	request, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	var outermost *core.Lease
	handler := guard(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if lease, _ := core.FromContext(r.Context()); lease.TokenFor("inner") == 0 {
			t.Errorf("the handler has the lease of %q", lease.Name())
		}
		hangUp()
		_, err := locks.ForceUnlock(t.Context(), outermost.Name())
		expect.OK(t, err)
		if testserver.Receive(t, r.Context().Done()); !errors.Is(context.Cause(r.Context()), core.ErrLost) {
			t.Errorf("the context ended with %v", context.Cause(r.Context()))
		}
	}))
	_ = locks.Do(request, "outermost", func(ctx context.Context) error {
		outermost, _ = core.FromContext(ctx)
		return locks.Do(ctx, "inner", func(ctx context.Context) error {
			if reply := post(ctx, handler, "/", "k"); reply.Code != http.StatusInternalServerError {
				t.Errorf("got %d %s, want an unknown outcome", reply.Code, reply.Body)
			}
			return nil
		}, core.WithTTL(time.Hour))
	})
}

func TestAnInnerRequestIsGuardedIfItHasAKeyOfItsOwn(t *testing.T) {
	_, guard := newGuard(t)
	charges := 0
	charge := guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { charges++ }))
	order := guard(guard(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		post(r.Context(), charge, "/charges", "charge")
		post(r.Context(), charge, "/charges", "charge")
	})))
	if reply := post(t.Context(), order, "/orders", "order"); reply.Code != http.StatusOK || charges != 1 {
		t.Errorf("got %d after %d charges", reply.Code, charges)
	}
}
