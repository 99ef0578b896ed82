package idempotency_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

func TestMain(m *testing.M) {
	testserver.RunRole(testserver.Roles{"server": serveCharges})
	goleak.VerifyTestMain(m)
}

func user(r *http.Request) (string, error) {
	if r.Header.Get("User") == "nobody" {
		return "", io.EOF
	}
	if r.Header.Get("User") == "anonymous" {
		return "", nil
	}
	return cmp.Or(r.Header.Get("User"), "someone"), nil
}

var patient = idempotency.WithWait(testserver.Timeout)

// shop is a server whose handler counts its runs.
type shop struct {
	*testing.T
	redis *testserver.Redis
	locks *core.Client
	url   string
	runs  atomic.Int32
}

// created replies with the number of the run.
func created(w http.ResponseWriter, _ *http.Request, run int32) {
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, "charge ", run)
}

func newShop(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, run int32), opts ...idempotency.Option) *shop {
	s := &shop{T: t, redis: testserver.StartRedis(t)}
	s.open(s.redis.Client(t), handle, opts...)
	return s
}

// open serves with the records in rdb.
func (s *shop) open(rdb *redis.Client, handle func(w http.ResponseWriter, r *http.Request, run int32), opts ...idempotency.Option) {
	s.locks = locktest.Client(s, s.redis.Client(s), core.WithLogger(zap.NewNop()))
	s.serve(idempotency.New(s.locks, rdb, user, append([]idempotency.Option{patient}, opts...)...), handle)
}

func (s *shop) serve(guard func(http.Handler) http.Handler, handle func(w http.ResponseWriter, r *http.Request, run int32)) {
	guarded := guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, s.runs.Add(1)) }))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Request-Id", r.Header.Get("Request-Id"))
		guarded.ServeHTTP(w, r)
	}))
	s.Cleanup(server.Close)
	s.url = server.URL
}

func (s *shop) wantRuns(want int32) {
	s.Helper()
	if got := s.runs.Load(); got != want {
		s.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// awaitLine returns once the only lock has n waiters.
func awaitLine(t *testing.T, locks *core.Client, n int) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprint(n, " duplicates wait"), func() bool {
		for lock, err := range locks.Locks(t.Context(), "idempotency:") {
			return err == nil && lock.Waiting == n
		}
		return false
	})
}

type reply struct {
	status  int // 0 if there was none
	header  http.Header
	body    string
	trailer http.Header
}

// client opens a connection for each request, since net/http would itself resend one with
// an Idempotency-Key if a reused connection broke.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

func send(ctx context.Context, method, url, body string, header ...string) reply {
	request, _ := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		request.Header.Add(header[i], header[i+1])
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := client.Do(request)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(text), response.Trailer}
}

func pay(ctx context.Context, url string, header ...string) reply {
	return send(ctx, http.MethodPost, url+"/pay", "5 EUR", append(header, "Idempotency-Key", "k")...)
}

func (s *shop) pay(header ...string) reply { return pay(s.Context(), s.url, header...) }

func (s *shop) start() <-chan reply {
	replies := make(chan reply, 1)
	go func() { replies <- s.pay() }()
	return replies
}

func (r reply) want(t testing.TB, status int, text string) reply {
	t.Helper()
	if r.status != status || !strings.Contains(r.body, text) {
		t.Fatalf("got %d %.200s, want %d with %q", r.status, r.body, status, text)
	}
	return r
}

func (r reply) isReplay() bool { return r.header.Get("Idempotent-Replayed") == "true" }
