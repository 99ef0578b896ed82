package httplock_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

var patient = httplock.WithLock(core.WithWait(testserver.Timeout))

func TestOnlyRequestsThatShareAKeyAreSerialised(t *testing.T) {
	t.Parallel()
	locks, g, mux := newLocks(t), newGate(), http.NewServeMux()
	mux.Handle("POST /accounts/{id}", httplock.New(locks, httplock.Prefix("", httplock.PathValue("id")), patient)(g))
	url := serve(t, mux)
	var pending []<-chan reply
	for _, id := range []string{"7", "7", "8"} {
		pending = append(pending, start(t.Context(), http.MethodPost, url+"/accounts/"+id, nil))
	}
	if a, b := testserver.Receive(t, g.entered), testserver.Receive(t, g.entered); a == b {
		t.Fatalf("%s ran twice at once", a)
	}
	waitForLine(t, locks, "7", 1)
	if len(g.entered) > 0 {
		t.Fatal("the third request did not wait")
	}
	close(g.leave)
	for _, done := range pending {
		testserver.Receive(t, done).want(t, http.StatusOK)
	}
}

func TestRequestsToTwoServersRunInArrivalOrder(t *testing.T) {
	t.Parallel()
	server, g := testserver.StartRedis(t), newGate()
	close(g.leave)
	var urls [2]string
	for i := range urls {
		urls[i] = serve(t, httplock.New(connect(t, server.Client(t)), httplock.Fixed("x"), patient)(g))
	}
	locks := connect(t, server.Client(t))
	release := hold(t, locks, "x")
	for i := range 10 {
		start(t.Context(), http.MethodPost, fmt.Sprint(urls[i%2], "/", i), nil)
		waitForLine(t, locks, "x", i+1)
	}
	release()
	for i := range 10 {
		if got, want := testserver.Receive(t, g.entered), fmt.Sprint("/", i); got != want {
			t.Fatalf("%s ran in the place of %s", got, want)
		}
	}
}

func TestAClientThatHangsUpLeavesTheLine(t *testing.T) {
	t.Parallel()
	for _, size := range []int{0, 10, 256 << 10} {
		t.Run(fmt.Sprint(size, " bytes"), func(t *testing.T) {
			t.Parallel()
			locks := newLocks(t)
			url := serve(t, httplock.New(locks, httplock.Fixed("x"), httplock.WithLock(core.WithWait(2*testserver.Timeout)))(unreached(t)))
			hold(t, locks, "x")
			ctx, hangUp := context.WithCancel(t.Context())
			start(ctx, http.MethodPost, url, strings.NewReader(strings.Repeat("x", size)))
			waitForLine(t, locks, "x", 1)
			hangUp()
			waitForLine(t, locks, "x", 0)
		})
	}
}

func TestTheLineIsBoundedByDefault(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	url := serve(t, httplock.New(locks, httplock.Fixed("x"), patient)(noContent))
	hold(t, locks, "x")
	for range 256 {
		start(t.Context(), http.MethodPost, url, nil)
	}
	waitForLine(t, locks, "x", 256)
	post(t, url).wantProblem(t, http.StatusTooManyRequests, "1")
}

func TestSafeMethodsShareTheLockButWaitBehindAWriter(t *testing.T) {
	t.Parallel()
	locks, g := newLocks(t), newGate()
	url := serve(t, httplock.New(locks, httplock.Fixed("x"), patient, httplock.WithSharedReads())(g))
	for _, method := range []string{http.MethodGet, http.MethodHead} {
		start(t.Context(), method, url, nil)
		testserver.Receive(t, g.entered)
	}
	start(t.Context(), http.MethodPost, url+"/write", nil)
	waitForLine(t, locks, "x", 1)
	start(t.Context(), http.MethodGet, url+"/read", nil)
	waitForLine(t, locks, "x", 2)
	close(g.leave)
	if got := testserver.Receive(t, g.entered) + testserver.Receive(t, g.entered); got != "/write/read" {
		t.Errorf("ran %s, want the write first", got)
	}
}

func TestReadsAreExclusiveByDefault(t *testing.T) {
	t.Parallel()
	locks := newLocks(t)
	url := serve(t, httplock.New(locks, httplock.Fixed("x"), httplock.WithLock(core.WithWait(0)))(unreached(t)))
	hold(t, locks, "x", core.Shared())
	testserver.Receive(t, start(t.Context(), http.MethodGet, url, nil)).want(t, http.StatusTooManyRequests)
}

func TestWithLockFuncSetsOptionsPerRequest(t *testing.T) {
	t.Parallel()
	locks, g := newLocks(t), newGate()
	close(g.leave)
	url := serve(t, httplock.New(locks, httplock.Fixed("x"), patient, httplock.WithLockFunc(func(r *http.Request) ([]core.Option, error) {
		priority, err := strconv.Atoi(r.URL.Path[1:])
		return []core.Option{core.WithPriority(priority)}, err
	}))(g))
	release := hold(t, locks, "x")
	for i := range 2 {
		start(t.Context(), http.MethodPost, fmt.Sprint(url, "/", i), nil)
		waitForLine(t, locks, "x", i+1)
	}
	post(t, url+"/high").wantProblem(t, http.StatusBadRequest, "")
	post(t, url+"/1000").wantProblem(t, http.StatusInternalServerError, "")
	release()
	if got := testserver.Receive(t, g.entered); got != "/1" {
		t.Errorf("%s ran first, want the higher priority", got)
	}
}

func TestAGuardInsideItselfFailsAtOnce(t *testing.T) {
	t.Parallel()
	guard := httplock.New(newLocks(t), httplock.Fixed("x"))
	post(t, serve(t, guard(guard(unreached(t))))).wantProblem(t, http.StatusInternalServerError, "")
}

func TestConstructorsPanicAndNameTheCause(t *testing.T) {
	t.Parallel()
	locks, key := newLocks(t), httplock.Fixed("x")
	for cause, build := range map[string]func(){
		"locks is nil":     func() { httplock.New(nil, key) },
		"key is nil":       func() { httplock.New(locks, nil) },
		"option is nil":    func() { httplock.New(locks, key, nil) },
		"handler is nil":   func() { httplock.New(locks, key)(nil) },
		"riority":          func() { httplock.New(locks, key, httplock.WithLock(core.WithPriority(1000))) },
		"WithLockFunc":     func() { httplock.WithLockFunc(nil) },
		"WithErrorHandler": func() { httplock.WithErrorHandler(nil) },
		"WithRetryAfter":   func() { httplock.WithRetryAfter(0) },
		"WithBodyTimeout":  func() { httplock.WithBodyTimeout(-1) },
		"Fixed":            func() { httplock.Fixed("") },
		"Header":           func() { httplock.Header("") },
		"PathValue":        func() { httplock.PathValue("") },
		"Prefix":           func() { httplock.Prefix("a", nil) },
		"Join needs":       func() { httplock.Join() },
		"Join got":         func() { httplock.Join(key, nil) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, cause) {
					t.Errorf("got panic %q, want one with %q", got, cause)
				}
			}()
			build()
		}()
	}
}
