package web

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"testing"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

// BenchmarkIdempotentUpload gives the memory that the guard allocates for a request, over the size
// of its body.
func BenchmarkIdempotentUpload(b *testing.B) {
	const requests, size = 100, 1 << 20
	rdb, body, key := testserver.StartRedis(b).Client(b), make([]byte, size), 0
	user := func(*http.Request) (string, error) { return "user", nil }
	guarded := idempotency.New(harness.NewLocks(b, rdb), rdb, user)(http.NotFoundHandler())
	harness.Loop(b, func() harness.Figures {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range requests {
			key++
			request, reply := httptest.NewRequestWithContext(b.Context(), http.MethodPost, "/", bytes.NewReader(body)), httptest.NewRecorder()
			request.Header.Set("Idempotency-Key", strconv.Itoa(key))
			if guarded.ServeHTTP(reply, request); reply.Code != http.StatusNotFound {
				b.Fatalf("got %d %s", reply.Code, reply.Body)
			}
		}
		runtime.ReadMemStats(&after)
		return harness.Figures{"x-body": float64(after.TotalAlloc-before.TotalAlloc) / requests / size}
	}).ReportMedians(b)
}
