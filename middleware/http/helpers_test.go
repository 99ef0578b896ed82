package httplock_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, rdb redis.UniversalClient) *core.Client {
	t.Helper()
	locks, err := core.New(rdb)
	expect.OK(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

func newLocks(t *testing.T) *core.Client {
	t.Helper()
	return connect(t, testserver.StartRedis(t).Client(t))
}

func hold(t *testing.T, locks *core.Client, name string, opts ...core.Option) (release func()) {
	t.Helper()
	lease, err := locks.Acquire(t.Context(), name, opts...)
	expect.OK(t, err)
	release = func() { _ = lease.Release(context.Background()) }
	t.Cleanup(release)
	return release
}

// waitForLine waits until n requests wait for a lock that is held.
func waitForLine(t *testing.T, locks *core.Client, name string, n int) {
	t.Helper()
	testserver.Eventually(t, "the line has the length wanted", func() bool {
		lease, err := locks.TryAcquire(t.Context(), name)
		if err == nil {
			expect.OK(t, lease.Release(t.Context()))
		}
		busy, ok := errors.AsType[*core.BusyError](err)
		return ok && busy.Ahead == n
	})
}

func serve(t *testing.T, h http.Handler) string {
	t.Helper()
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func start(ctx context.Context, method, url string, body io.Reader) <-chan reply {
	done := make(chan reply, 1)
	go func() {
		req, err := http.NewRequestWithContext(ctx, method, url, body)
		if err != nil {
			done <- reply{err: err}
			return
		}
		done <- roundTrip(req)
	}()
	return done
}

func roundTrip(req *http.Request) reply { return roundTripWith(client, req) }

func roundTripWith(client *http.Client, req *http.Request) reply {
	resp, err := client.Do(req)
	if err != nil {
		return reply{err: err}
	}
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(body), errors.Join(err, resp.Body.Close())}
}

func post(t *testing.T, url string) reply {
	t.Helper()
	return testserver.Receive(t, start(t.Context(), http.MethodPost, url, nil))
}

func (r reply) want(t *testing.T, status int) {
	t.Helper()
	if r.err != nil || r.status != status {
		t.Fatalf("got %d %q, error %v; want %d", r.status, r.body, r.err, status)
	}
}

// wantProblem checks a default reply, and returns its detail.
func (r reply) wantProblem(t *testing.T, status int, retryAfter string) string {
	t.Helper()
	r.want(t, status)
	var problem struct {
		Title, Detail string
		Status        int
	}
	expect.OK(t, json.Unmarshal([]byte(r.body), &problem))
	if problem.Status != status || problem.Title != http.StatusText(status) || problem.Detail == "" ||
		r.header.Get("Content-Type") != "application/problem+json" || r.header.Get("Retry-After") != retryAfter {
		t.Errorf("got %v %s, want a problem with Retry-After %q", r.header, r.body, retryAfter)
	}
	return problem.Detail
}

var noContent = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

func unreached(t *testing.T) http.Handler {
	t.Helper()
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the handler ran") })
}

// gate is a handler that reports each request's URL, and holds it until let go.
type gate struct {
	entered chan string
	leave   chan struct{}
}

func newGate() *gate { return &gate{make(chan string, 100), make(chan struct{})} }

func (g *gate) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	g.entered <- r.URL.String()
	select {
	case <-g.leave:
	case <-r.Context().Done():
	}
}
