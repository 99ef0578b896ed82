package jobs

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

var latest = fleet.Server{Policy: core.PolicyLatest}

func (o *orderedRig) wereSkipped(jobs ...fleet.Job) {
	o.Helper()
	for _, job := range jobs {
		if status := o.await(fleet.Done, job); !status.Skipped || status.Lock != "k" {
			o.Errorf("%s ended as %+v, want it skipped", job.Name, status)
		}
	}
}

func TestLatestRunsTheNewestJobOfEachType(t *testing.T) {
	eachOrdered(t, allBackends, latest, func(o *orderedRig) {
		jobs := fleet.Series("k", 14, 0)
		// These two are further apart than one read of the sequence goes.
		jobs[0].Other, jobs[11].Other = true, true
		o.add(jobs...)
		expect.OK(o, o.system.Delete(o.Context(), "k-13"))
		o.start()
		o.ranOnce(jobs[11], jobs[12])
		o.started("k-11 k-12")
		o.wereSkipped(jobs[:11]...)
	})
}

func TestLatestSkipsABurstWithoutDeliveringIt(t *testing.T) {
	eachOrdered(t, allBackends, latest, func(o *orderedRig) {
		jobs := fleet.Series("k", 600, 0)
		expect.OK(o, o.produce(o.Context(), jobs...))
		o.start()
		o.ranOnce(jobs[599])
		o.wereSkipped(jobs[0], jobs[300], jobs[598])
		deliveries := 0
		for _, job := range jobs {
			deliveries += o.Deliveries(job.Name)
		}
		if o.started("k-599"); deliveries > 30 {
			o.Errorf("the burst took %d deliveries", deliveries)
		}
		testserver.Eventually(o, "an event for each skip", func() bool { return o.count(core.EventSkipped) == 599 })
	})
}

func TestLatestSkipsAJobThatWaitsForItsTimeOrARetry(t *testing.T) {
	eachOrdered(t, allBackends, latest, func(o *orderedRig) {
		jobs := named("later", "fails", "now")
		jobs[0].Delay = 10 * time.Minute
		o.failing.Store("fails", true)
		o.start()
		o.add(jobs[:2]...)
		o.await(fleet.Retrying, jobs[1])
		o.add(jobs[2])
		o.ranOnce(jobs[2])
		o.wereSkipped(jobs[:2]...)
		o.started("fails now")
	})
}

func TestLatestSkipsAJobThatFailsAfterItsSuccessorCame(t *testing.T) {
	eachOrdered(t, allBackends, latest, func(o *orderedRig) {
		jobs, fail := named("a", "b"), make(chan struct{})
		o.server.Handle = func(_ context.Context, job fleet.Job) error {
			if <-fail; job.Name == "a" {
				return errFailed
			}
			return nil
		}
		o.add(jobs[0])
		o.start()
		o.awaitStart(jobs[0])
		o.add(jobs[1])
		o.await(fleet.Parked, jobs[1])
		close(fail)
		o.ranOnce(jobs[1])
		o.wereSkipped(jobs[0])
	})
}

func TestLatestSkipsAnOverdueJobThatHasRunAndSnoozed(t *testing.T) {
	server := fleet.Server{Policy: core.PolicyLatest, MaxDelay: time.Millisecond}
	eachOrdered(t, allBackends, server, func(o *orderedRig) {
		o.server.Handle = func(_ context.Context, job fleet.Job) error {
			if job.Name == "b" {
				return fleet.ErrPostpone
			}
			return nil
		}
		jobs := named("a", "b", "c")
		o.add(jobs[:2]...)
		o.start()
		o.awaitStart(jobs[1])
		o.add(jobs[2])
		o.ranOnce(jobs[2])
		o.wereSkipped(jobs[:2]...)
	})
}

func TestLatestGivesWayOnlyWithinTheMaximumDelay(t *testing.T) {
	eachOrdered(t, allBackends, latest, func(o *orderedRig) {
		jobs := named("a", "b", "c")
		jobs[1].Delay, jobs[2].Delay = time.Second, time.Hour
		expect.OK(o, o.produce(o.Context(), jobs...))
		o.start()
		o.wereSkipped(jobs[0])
		o.ranOnce(jobs[1])
		o.started("b")
	})
}

func TestLatestWithALongMaximumDelayIsADebounce(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyLatest, MaxDelay: 2 * time.Hour}, func(o *orderedRig) {
		jobs := named("a", "b", "c")
		jobs[1].Delay, jobs[2].Delay = time.Second, time.Hour
		o.add(jobs...)
		o.start()
		o.wereSkipped(jobs[:2]...)
		o.started("")
		expect.OK(o, o.system.Retry(o.Context(), "c"))
		o.ranOnce(jobs[2])
	})
}

func TestLatestRunsAJobWhileNewOnesKeepComing(t *testing.T) {
	for name, delay := range map[string]time.Duration{"at once": 0, "debounced": time.Second} {
		t.Run(name, func(t *testing.T) {
			eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyLatest, MaxDelay: time.Second}, func(o *orderedRig) {
				o.start()
				var newest fleet.Job
				n := 0
				testserver.Eventually(o, "two runs", func() bool {
					n++
					newest = fleet.Job{Name: fmt.Sprint("edit ", n), Key: "k", Delay: delay, Retries: 2}
					o.add(newest)
					time.Sleep(pollGap)
					return len(o.Started()) >= 2
				})
				o.ranOnce(newest)
			})
		})
	}
}

func TestLatestLetsARunningJobFinishAndThenRunsTheNewest(t *testing.T) {
	// The maximum delay passes while the first job runs.
	eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyLatest, MaxDelay: time.Millisecond}, func(o *orderedRig) {
		handle, open := gate("k")
		o.server.Handle = handle
		jobs := named("a", "b", "c", "d")
		o.add(jobs[0])
		o.start()
		o.awaitStart(jobs[0])
		for i, job := range jobs[1:] {
			o.add(job)
			o.await(fleet.Parked, job)
			o.wereSkipped(jobs[1 : 1+i]...)
		}
		open()
		o.tookTurns(jobs[0], jobs[3])
		o.started("a d")
	})
}

func TestLatestPassesAHaltOnlyWhenItsJobIsRetried(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyLatest, Halt: true}, func(o *orderedRig) {
		jobs := named("a", "b")
		jobs[0].Retries = 0
		o.failing.Store("a", true)
		o.add(jobs[0])
		o.start()
		o.awaitEvent(core.EventHalted)
		o.add(jobs[1])
		o.await(fleet.Parked, jobs[1])
		o.awaitSequence(jobdriver.Failed, 1)
		expect.OK(o, o.system.Retry(o.Context(), "a"))
		o.ranOnce(jobs[1])
		o.awaitEvent(core.EventResumed)
		o.started("a b")
	})
}
