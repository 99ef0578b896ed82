package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/demo/demotest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAScrapeHasTheMetricsButNoLockNames(t *testing.T) {
	*port = 0
	page := demotest.Serve(t, run)("",
		"qlock_wait_duration_seconds_bucket{", "qlock_hold_duration_seconds_sum{", "qlock_requests_total{", "qlock_events_total{",
		"qlock_waiters{", "qlock_holders{", "qlock_parked{", "qlock_cache_gets_total{", "qlock_cache_load_duration_seconds_count{",
		`qlock_result="hit"`, `qlock_group="account",qlock_outcome="acquired"`)
	if strings.Contains(page, "account:") {
		t.Fatal(page)
	}
}
