package idempotency_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/middleware/idempotency"
)

func TestAFirstRequestInAQuarantineIsNotInProgress(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	locks := locktest.Client(t, rdb, core.WithQuarantine(), core.WithLivenessTimeout(time.Hour), core.WithLogger(zap.NewNop()))
	for _, wait := range []time.Duration{0, time.Millisecond} {
		server := httptest.NewServer(idempotency.New(locks, rdb, user, idempotency.WithWait(wait))(http.NotFoundHandler()))
		t.Cleanup(server.Close)
		got := pay(t.Context(), server.URL).want(t, http.StatusServiceUnavailable, "unavailable")
		if after, _ := strconv.Atoi(got.header.Get("Retry-After")); after < 3500 || after > 3600 {
			t.Errorf("it may retry after %d s, want an hour", after)
		}
	}
}
