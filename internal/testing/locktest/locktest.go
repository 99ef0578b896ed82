// Package locktest puts locks into the states that tests start from.
package locktest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Client returns a client with [ReportQueued] that is closed when the test ends.
func Client(tb testing.TB, rdb redis.UniversalClient, opts ...core.ClientOption) *core.Client {
	tb.Helper()
	locks, err := core.New(rdb, append(slices.Clip(opts), ReportQueued)...) // last, so other observers have heard
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = locks.Close() })
	return locks
}

// Hold takes a lock that must be free.
func Hold(tb testing.TB, locks *core.Client, name string, opts ...core.Option) *core.Lease {
	tb.Helper()
	lease, err := locks.TryAcquire(tb.Context(), name, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	return lease
}

// Inspect returns the state of a lock.
func Inspect(tb testing.TB, locks *core.Client, name string) core.LockInfo {
	tb.Helper()
	info, err := locks.Inspect(tb.Context(), name)
	if err != nil {
		tb.Fatal(err)
	}
	return info
}

// AwaitHolders waits until a lock has n holders, as it may not just after an eviction.
func AwaitHolders(tb testing.TB, locks *core.Client, name string, n int) {
	tb.Helper()
	testserver.Eventually(tb, fmt.Sprintf("%q has %d holders", name, n), func() bool { return Inspect(tb, locks, name).Holders == n })
}

// Park adds jobs of the queue "default" to the line of a busy lock. They never
// come back.
func Park(tb testing.TB, locks *core.Client, name string, ids ...string) {
	tb.Helper()
	ParkWith(tb, locks, name, nil, ids...)
}

// ParkWith is [Park] for jobs with lock options.
func ParkWith(tb testing.TB, locks *core.Client, name string, opts []core.Option, ids ...string) {
	tb.Helper()
	parker, err := locks.NewParker("test", noWorkers{}, core.WithWaitSlots(0))
	if err != nil {
		tb.Fatal(err)
	}
	for _, id := range ids {
		err := parker.Do(tb.Context(), name, jobdriver.Delivery{Job: jobdriver.Job{Queue: "default", ID: id}}, func(context.Context) error { return nil }, opts...)
		if back, ok := errors.AsType[*core.PutBack](err); !ok || back.Cause != nil {
			tb.Fatalf("job %s was not parked: %v", id, err)
		}
	}
}

type noWorkers struct{}

func (noWorkers) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	return make([]jobdriver.WakeResult, len(jobs)), nil
}
