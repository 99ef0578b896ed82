package httplock_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	httplock "github.com/queuedlock/qlock/middleware/http"
)

func TestRetryAfterFollowsTheRate(t *testing.T) {
	t.Parallel()
	key := func(*http.Request) (string, error) { return "k", nil }
	guard := httplock.New(newLocks(t), key, httplock.WithLock(core.Shared(), core.WithRate(1, time.Hour), core.WithWait(0)))
	url := serve(t, guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
	post(t, url).want(t, http.StatusOK)
	refused := post(t, url)
	refused.want(t, http.StatusTooManyRequests)
	if after, _ := strconv.Atoi(refused.header.Get("Retry-After")); after < 3000 || after > 3600 {
		t.Errorf("Retry-After is %d, want about 3600", after)
	}
}
