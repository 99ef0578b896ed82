package compat

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve starts a server of each job system, whose handlers note each run in the ledger.
func (in *restored) serve(t *testing.T, server fleet.Server) *fleet.Ledger {
	t.Helper()
	ledger := &fleet.Ledger{}
	server.Workers, server.Brisk, server.Locks, server.Delivered = 2, true, in.client(t), ledger.Deliver
	server.Handle = func(_ context.Context, job fleet.Job) error {
		defer ledger.Begin(job)()
		return nil
	}
	for _, system := range in.systems {
		stop, err := system.Serve(server)
		expect.OK(t, err)
		t.Cleanup(stop)
	}
	return ledger
}

// awaitRuns waits for n runs of jobs whose names start with prefix, and returns their names.
func awaitRuns(t *testing.T, ledger *fleet.Ledger, prefix string, n int) (names []string) {
	t.Helper()
	testserver.Eventually(t, fmt.Sprint(n, " runs of ", prefix), func() bool {
		names = slices.DeleteFunc(ledger.Started(), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		return len(names) >= n
	})
	return names
}

func (in *restored) checkDetached(t *testing.T, locks *core.Client) {
	t.Helper()
	lease, err := locks.Resume(t.Context(), "detached", in.resume)
	expect.OK(t, err)
	expect.OK(t, lease.Extend(t.Context(), time.Minute))
	expect.OK(t, lease.Release(t.Context()))
	locktest.Hold(t, locks, "detached")
}

func checkAnswers(t *testing.T, cache *dedupe.Cache[string]) {
	t.Helper()
	if value, err := cache.Get(t.Context(), "present", loadAgain); value != "a report" || err != nil {
		t.Errorf("got %q, %v", value, err)
	}
	if value, err := cache.Get(t.Context(), "missing", loadAgain); !errors.Is(err, dedupe.ErrNotFound) {
		t.Errorf("got %q, %v", value, err)
	}
}

func loadAgain(context.Context) (string, error) { return "loaded again", nil }

// wantBusy returns what keeps a lock from a new request.
func wantBusy(t *testing.T, locks *core.Client, name string, opts ...core.Option) *core.BusyError {
	t.Helper()
	_, err := locks.TryAcquire(t.Context(), name, opts...)
	busy, ok := errors.AsType[*core.BusyError](err)
	if !ok {
		t.Fatalf("%q is not busy: %v", name, err)
	}
	return busy
}
