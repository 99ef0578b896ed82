package httplock_test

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
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func TestOnlyAQuarantineGivesA503(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	locks := locktest.Client(t, rdb, core.WithQuarantine(), core.WithLivenessTimeout(time.Hour), core.WithLogger(zap.NewNop()))
	exempt := locktest.Client(t, rdb, core.WithoutQuarantine())
	hold(t, exempt, "held")
	hold(t, exempt, "has room", core.WithLimit(2))
	for name, want := range map[string]int{
		"free": http.StatusServiceUnavailable, "has room": http.StatusServiceUnavailable, "held": http.StatusTooManyRequests,
	} {
		for _, impatient := range []core.Option{core.WithWait(0), core.WithWait(time.Millisecond), core.WithMaxWaiters(0)} {
			key, w := func(*http.Request) (string, error) { return name, nil }, httptest.NewRecorder()
			httplock.New(locks, key, httplock.WithLock(impatient, core.WithLimit(2)))(unreached(t)).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", nil))
			if after, _ := strconv.Atoi(w.Header().Get("Retry-After")); w.Code != want || after < 3500 || after > 3600 {
				t.Errorf("%s: got %d and a retry after %d s, want %d and an hour", name, w.Code, after, want)
			}
		}
	}
}
