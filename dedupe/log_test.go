package dedupe_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestWithoutALoggerOnlyFailuresThatACallerMayMissAreLogged(t *testing.T) {
	rdb := testserver.StartRedis(t).Client(t)
	log, locks := locktest.CaptureLog(t), locktest.Client(t, rdb)
	for _, cache := range []*dedupe.Cache[string]{
		dedupe.New[string](locks, rdb, "plain"),
		dedupe.New[string](locks, rdb, "stale", dedupe.WithStaleWhileRefresh(time.Hour)),
	} {
		_, err := cache.Get(t.Context(), "k", fails(errors.New("boom")))
		wantError(t, err, dedupe.ErrLoadFailed)
	}
	_, err := dedupe.New[float64](locks, rdb, "ratios").Get(t.Context(), "k", gives(math.NaN())) // JSON has no NaN
	expect.OK(t, err)

	log.Want(t, `a load failed" cache=stale`)
	log.Want(t, `a loaded value was not stored" cache=ratios`)
	if strings.Contains(log.String(), "cache=plain") {
		t.Errorf("an error that the caller got is logged:\n%s", log)
	}
}
