package telemetry_test

import (
	"errors"
	"testing"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/telemetry"
	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestHaltsAndDeferredJobsAreCountedByGroup(t *testing.T) {
	r := newRig(t, telemetry.WithGroups(func(name string) string { return name[:1] }))
	_, err := r.observer.ObserveOrdered(r.client(), "")
	expect.OK(r, err)
	r.expect("halted[] 0", "deferred[] 0")
	jobs := reporttest.Start(t, r.server, r.server, core.WithObserver(r.observer))
	jobs.Halt("a1", 1)
	jobs.Retry("a2", 2)
	jobs.Retry("b", 1)
	r.expect("halts[a default] 1", "halted[a] 1", "deferred[a] 3", "halted[b] 0", "deferred[b] 1", "holders[a] 0")
	expect.OK(r, jobs.Tasks.DeleteTask("default", "fail-a1"))
	r.expect("events[resumed a] 1", "halts[a default] 1", "halted[a] 0", "deferred[a] 2", "holders[a] 0")
	r.expectNo("] -")
	jobs.Stop()
	r.server.Kill()
	r.expectNo("deferred[")

	if _, err := r.observer.ObserveOrdered(nil, ""); !errors.Is(err, core.ErrInvalid) {
		t.Error(err)
	}
}

func TestAHaltIsCountedEvenIfNothingIsSampled(t *testing.T) {
	r := newRig(t)
	reporttest.Start(t, r.server, r.server, core.WithObserver(r.observer), core.WithSampling(0)).Halt("a", 0)
	r.expect("halts[default] 1")
}

func TestAnOrderedJobThatNeverQueuesMovesNoGauge(t *testing.T) {
	r := newRig(t)
	for _, kind := range []core.EventKind{core.EventDeferred, core.EventAcknowledged, core.EventSkipped} {
		r.observer.Observe(t.Context(), core.Event{Kind: kind, Name: "a", Sampled: true})
	}
	r.expect("events[deferred] 1", "events[acknowledged] 1", "requests[skipped] 1")
	r.expectNo("waiters")
	r.expectNo("holders")
}
