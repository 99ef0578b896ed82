package httplock_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func TestBusyIs429AfterTenSecondsAndRevealsNothing(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	hold(t, locks, "secret", core.WithMetadata(map[string]string{"user": "secret"}))
	url := serve(t, httplock.New(locks, httplock.Fixed("secret"), httplock.WithRetryAfter(2100*time.Millisecond))(unreached(t)))
	began := time.Now()
	got := post(t, url)
	got.wantProblem(t, http.StatusTooManyRequests, "3")
	if waited := time.Since(began); waited < 10*time.Second || strings.Contains(fmt.Sprint(got), "secret") {
		t.Errorf("after %v got %v", waited, got)
	}
}

func TestAWaitThatAnOuterDeadlineEndsIsNot200(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	hold(t, locks, "x")
	guarded := httplock.New(locks, httplock.Fixed("x"))(unreached(t))
	got := post(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 100*time.Millisecond)
		defer cancel()
		guarded.ServeHTTP(w, r.WithContext(ctx))
	})))
	if got.status != http.StatusTooManyRequests { // the deadline came before it was in line
		got.want(t, http.StatusServiceUnavailable)
	}
}

func TestAnOutageIs503UnlessTheRouteFailsOpen(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	locks := connect(t, server.Client(t))
	server.Kill()

	got := post(t, serve(t, httplock.New(locks, httplock.Fixed("x"))(unreached(t))))
	got.wantProblem(t, http.StatusServiceUnavailable, "1")
	if strings.Contains(got.body, server.Addr) {
		t.Errorf("the reply names Redis: %s", got.body)
	}
	open := httplock.New(locks, httplock.Fixed("x"), httplock.WithLock(core.FailOpen()))
	post(t, serve(t, open(wantNoLease(t)))).want(t, http.StatusNoContent)
}

func TestARefusalIs503AndLoggedEvenIfTheRouteFailsOpen(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	server.Do(t, "acl", "setuser", "default", "-@scripting")
	sink, logs := observer.New(zap.WarnLevel)
	locks := locktest.Client(t, server.Client(t), core.WithLogger(zap.New(sink)))
	url := serve(t, httplock.New(locks, httplock.Fixed("x"), httplock.WithLock(core.FailOpen()))(unreached(t)))
	if detail := post(t, url).wantProblem(t, http.StatusServiceUnavailable, "1"); strings.Contains(detail, "NOPERM") {
		t.Errorf("the client was told %q", detail)
	}
	testserver.Eventually(t, "the cause is logged as a misconfiguration", func() bool {
		return strings.Contains(fmt.Sprint(logs.Filter(func(e observer.LoggedEntry) bool { return e.LoggerName == "config" }).All()), "NOPERM")
	})
}

func TestAHungRedisIs503(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	locks := connect(t, server.Client(t))
	server.Freeze()
	defer server.Thaw()
	guard := httplock.New(locks, httplock.Fixed("x"), httplock.WithLock(core.WithWait(200*time.Millisecond)))
	post(t, serve(t, guard(unreached(t)))).wantProblem(t, http.StatusServiceUnavailable, "1")
}

func TestClosingTheClientAnswersTheLineWith503(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	hold(t, locks, "x")
	done := start(t.Context(), http.MethodPost, serve(t, httplock.New(locks, httplock.Fixed("x"), patient)(unreached(t))), nil)
	waitForLine(t, locks, "x", 1)
	expect.OK(t, locks.Close())
	testserver.Receive(t, done).wantProblem(t, http.StatusServiceUnavailable, "1")
}

func TestTheErrorHandlerReplacesRepliesButCannotLeaveA200ByAccident(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	hold(t, locks, "x")
	url := serve(t, httplock.New(locks, httplock.Fixed("x"), httplock.WithLock(core.WithWait(0)),
		httplock.WithErrorHandler(func(w http.ResponseWriter, r *http.Request, status int, err error) {
			if r.URL.Path != "/silent" {
				http.Error(w, fmt.Sprint(status, errors.Is(err, core.ErrBusy)), http.StatusConflict)
			}
		}))(unreached(t)))

	got := post(t, url)
	got.want(t, http.StatusConflict)
	if got.body != "429 true\n" || got.header.Get("Retry-After") != "1" {
		t.Errorf("got %v", got)
	}
	post(t, url+"/silent").want(t, http.StatusTooManyRequests)
}
