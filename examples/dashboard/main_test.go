package main

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/demo/demotest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheDashboardShowsTheTraffic(t *testing.T) {
	await := demotest.Serve(t, run)
	await("", "account:acme", "thumbnails", "nightly-export")
	await("?lock=account:acme", `data-is="parked"`, "invoices/42")
}
