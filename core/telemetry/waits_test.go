package telemetry_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/core/telemetry"
	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

var byName = telemetry.WithGroups(func(name string) string { return name })

// expectMoved waits for a collection in which a name has an old waiter, and yet has just moved. It calls
// move before each.
func (r *rig) expectMoved(labels string, move func()) {
	r.Helper()
	r.expect("wait.oldest"+labels+" 2", "wait.stalled"+labels+" 2")
	testserver.Eventually(r, "a name that has just moved", func() bool {
		move()
		series := r.series()
		return slices.Contains(series, "wait.oldest"+labels+" 2") && !slices.Contains(series, "wait.stalled"+labels+" 2")
	})
}

func TestAFrozenLineIsToldFromABusyOneAndFromOneWithARate(t *testing.T) {
	r := newRig(t, byName)
	locks := r.client()
	_, err := r.observer.ObserveParked(locks, "")
	expect.OK(r, err)
	hourly := core.WithRate(1, time.Hour)
	locktest.Hold(t, locks, "rated", hourly)
	locktest.Wait(t, locks, "rated", hourly)
	locktest.Hold(t, locks, "a", core.WithLimit(2))
	locktest.Wait(t, locks, "a") // it needs the whole lock

	r.expectMoved("[a line]", func() {
		expect.OK(r, locks.Do(t.Context(), "a", func(context.Context) error { return nil }, core.WithLimit(2), core.WithPriority(1)))
	})
	r.expect("wait.oldest[rated line] 2", "wait.stalled[rated line] 0")
}

func TestAFrozenSequenceIsToldFromABusyOneAndFromOneThatIsNotDue(t *testing.T) {
	r := newRig(t, byName)
	_, err := r.observer.ObserveOrdered(r.client(), "")
	expect.OK(r, err)
	jobs := reporttest.Start(t, r.server, r.server)
	jobs.Add("early", "early-0", asynq.ProcessIn(time.Hour))
	jobs.Add("early", "early-1")
	locktest.Hold(t, r.client(), "in line")
	jobs.Add("in line", "parked")
	jobs.Add("in line", "behind it")
	jobs.Add("a", "fail-a")
	jobs.Add("a", "fail-next")
	jobs.Add("a", "last")

	r.expectMoved("[a sequence]", func() { _ = jobs.Tasks.DeleteTask("default", "fail-a") }) // it is gone the second time
	r.expect("wait.oldest[early sequence] 2", "wait.stalled[early sequence] 0")
	r.expect("wait.oldest[in line sequence] 2", "wait.stalled[in line sequence] 0")
}

func TestARescueIsCountedEvenIfItIsNotSampled(t *testing.T) {
	r := newRig(t)
	r.observer.Observe(t.Context(), core.Event{Kind: core.EventRescued, Name: "a", Job: jobdriver.Job{Queue: "default"}})
	r.expect("rescues[default] 1")
}
