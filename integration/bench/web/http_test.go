package web

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

type middleware = func(http.Handler) http.Handler

// BenchmarkHTTPOneResource sends 50 requests of 20 ms each for one resource to two
// servers, 4 ms apart so that they have an order. It reports the time until the
// last reply over the handlers' own time, and how many pairs ran in another order
// than they reached the servers in.
func BenchmarkHTTPOneResource(b *testing.B) {
	server := testserver.StartRedis(b)
	sites := map[string]*site{
		"qlock": newSite(b, server, func(rdb *redis.Client) middleware {
			return httplock.New(harness.NewLocks(b, rdb), httplock.Fixed("resource"))
		}),
		"redsync": newSite(b, server, redsyncMiddleware),
	}
	harness.Interleave(5, maps.Keys(sites), func(_ int, name string) harness.Figures {
		ratio, inversions := sites[name].round(b)
		return harness.Figures{"x-work": ratio, "pairs-out-of-order": float64(inversions)}
	}).ReportMedians(b)
}

func redsyncMiddleware(rdb *redis.Client) middleware {
	newMutex := mutexes(rdb)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mutex := newMutex("resource")
			if err := mutex.LockContext(r.Context()); err != nil {
				http.Error(w, err.Error(), http.StatusTooManyRequests)
				return
			}
			defer func() { _, _ = mutex.UnlockContext(context.WithoutCancel(r.Context())) }()
			next.ServeHTTP(w, r)
		})
	}
}

// site is two servers with one handler, which records what it did.
type site struct {
	servers  [2]*httptest.Server
	arrivals atomic.Int64

	mu    sync.Mutex
	order []int64
	work  time.Duration
}

type arrivalKey struct{}

func newSite(b *testing.B, server *testserver.Redis, guard func(*redis.Client) middleware) *site {
	s := &site{}
	for i := range s.servers {
		guarded := guard(server.Client(b))(s)
		s.servers[i] = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			guarded.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), arrivalKey{}, s.arrivals.Add(1))))
		}))
		b.Cleanup(s.servers[i].Close)
	}
	return s
}

func (s *site) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	began := time.Now()
	time.Sleep(20 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.order = append(s.order, r.Context().Value(arrivalKey{}).(int64))
	s.work += time.Since(began)
}

func (s *site) round(b *testing.B) (ratio float64, inversions int) {
	took := harness.Together(50, func(i int) {
		time.Sleep(time.Duration(i) * 4 * time.Millisecond)
		server := s.servers[i%len(s.servers)]
		resp, err := server.Client().Post(server.URL, "", nil)
		if err != nil {
			b.Error(err)
			return
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			b.Errorf("request %d: %s", i, resp.Status)
		}
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	for i, n := range s.order {
		for _, later := range s.order[i+1:] {
			if later < n {
				inversions++
			}
		}
	}
	ratio = float64(took) / float64(s.work)
	s.order, s.work = nil, 0
	return ratio, inversions
}
