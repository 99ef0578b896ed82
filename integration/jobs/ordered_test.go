package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestOrderedJobsRunInEnqueueOrderAcrossServersQueuesAndTypes(t *testing.T) {
	backends := append(slices.Clone(allBackends), fleet.RiverSQL)
	eachOrdered(t, backends, fleet.Server{Queues: []string{"slow"}}, func(o *orderedRig) {
		jobs := fleet.Series("k", 40, time.Millisecond)
		for i := range jobs {
			jobs[i].Other, jobs[i].Retries = i%2 == 0, i%5
			if i%3 == 0 {
				jobs[i].Queue = "slow"
			}
		}
		o.add(jobs[:20]...)
		o.start()
		o.start()
		o.add(jobs[20:]...)
		o.tookTurns(jobs...)
		o.startedInOrder(jobs...)
		o.awaitSequences("the summary to go", func(all []core.Sequence) bool { return len(all) == 0 })
	})
}

func TestAJobThatWillBeRetriedHoldsUpItsNameButNotItsLock(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Workers: 1}, func(o *orderedRig) {
		jobs := named("a", "b", "c")
		jobs[1].Retries = 0
		o.failing.Store("a", true)
		o.add(jobs...)
		o.start()
		s := o.awaitSequence(jobdriver.Scheduled, 2)
		if first := s.First; !first.HasFailed || time.Until(first.At) < 50*time.Minute || first.Type != "job" || s.Namespace == "" {
			o.Errorf("operators see %+v, want a retry in an hour", s)
		}
		o.hold("k")()
		other := fleet.Job{Name: "other", Key: "other"}
		o.add(other)
		o.await(fleet.Done, other) // so the only worker is free

		o.failing.Clear()
		expect.OK(o, o.system.Retry(o.Context(), "a"))
		o.ranOnce(jobs[1:]...)
		if got := slices.DeleteFunc(o.Started(), func(name string) bool { return name == "other" }); !slices.Equal(got, []string{"a", "a", "b", "c"}) {
			o.Errorf("jobs started as %v", got)
		}
	})
}

func TestASnoozeAndADelayHoldUpLaterJobs(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		var snoozed atomic.Bool
		var delayedStart atomic.Pointer[time.Time]
		o.server.Handle = func(_ context.Context, job fleet.Job) error {
			if job.Name == "b" {
				delayedStart.Store(new(time.Now()))
			}
			if !snoozed.Swap(true) {
				return fleet.ErrPostpone
			}
			return nil
		}
		jobs := named("a", "b", "c")
		jobs[1].Delay = 3 * time.Second
		due := time.Now().Add(jobs[1].Delay).Truncate(time.Second) // asynq keeps whole seconds
		o.add(jobs...)
		o.start()
		o.await(fleet.Done, jobs...)
		o.started("a a b c")
		if delayedStart.Load().Before(due) {
			o.Errorf("the delayed job started %v early", due.Sub(*delayedStart.Load()))
		}
	})
}

func TestAFirstJobThatIsOverLetsTheNextOneGo(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		jobs := named("dies", "deleted", "cancelled", "removed early", "last")
		jobs[0].Retries = 0
		for _, job := range jobs[:3] {
			o.failing.Store(job.Name, true)
		}
		o.add(jobs...)
		expect.OK(o, o.system.Delete(o.Context(), "removed early"))
		o.start()
		o.await(fleet.Retrying, jobs[1])
		expect.OK(o, o.system.Delete(o.Context(), "deleted"))
		o.await(fleet.Retrying, jobs[2])
		expect.OK(o, o.system.Cancel(o.Context(), "cancelled"))
		o.ranOnce(jobs[4])
		o.started("dies deleted cancelled last")
	})
}

func TestAnOperatorsRetryOfAPassedJobJoinsAtTheBack(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		jobs := named("done", "dead", "stuck", "next")
		jobs[1].Retries = 0
		o.failing.Store("dead", true)
		o.failing.Store("stuck", true)
		o.add(jobs...)
		o.start()
		o.await(fleet.Done, jobs[0])
		o.await(fleet.Dead, jobs[1])
		o.await(fleet.Retrying, jobs[2])

		o.failing.Clear()
		for i, name := range []string{"dead", "done"} {
			expect.OK(o, o.system.Retry(o.Context(), name))
			o.awaitSequence(jobdriver.Scheduled, 2+i)
		}
		expect.OK(o, o.system.Retry(o.Context(), "stuck"))
		testserver.Eventually(o, "every run", func() bool { return len(o.Started()) == 7 })
		o.started("done dead stuck stuck next dead done")
	})
}

func TestAHaltLastsUntilItsJobSucceedsOrIsDeleted(t *testing.T) {
	for _, end := range []string{"retry", "delete"} {
		t.Run(end, func(t *testing.T) {
			eachOrdered(t, allBackends, fleet.Server{Halt: true}, func(o *orderedRig) {
				jobs := named("a", "b")
				jobs[0].Retries = 0
				o.failing.Store("a", true)
				o.add(jobs...)
				o.start()
				o.awaitEvent(core.EventHalted)
				if s := o.awaitSequence(jobdriver.Failed, 1); !s.First.Halted {
					o.Errorf("operators see %+v, want a halt", s)
				}
				expect.OK(o, o.system.Retry(o.Context(), "a")) // and it fails again
				testserver.Eventually(o, "a second failure", func() bool { return o.runs(jobs[0]) == 2 })
				o.await(fleet.Dead, jobs[0])
				o.await(fleet.Parked, jobs[1])
				o.started("a a")

				if o.failing.Clear(); end == "retry" {
					expect.OK(o, o.system.Retry(o.Context(), "a"))
				} else {
					expect.OK(o, o.system.Delete(o.Context(), "a"))
				}
				o.ranOnce(jobs[1])
				o.awaitEvent(core.EventResumed)
			})
		})
	}
}

func TestTheEndOfAHaltWithNobodyBehindItIsAnEvent(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Halt: true}, func(o *orderedRig) {
		o.failing.Store("a", true)
		o.add(fleet.Job{Name: "a", Key: "k"})
		o.start()
		o.awaitEvent(core.EventHalted)
		expect.OK(o, o.system.Delete(o.Context(), "a"))
		o.awaitEvent(core.EventResumed)
	})
}

func TestAJobEnqueuedWithoutTheMiddlewareJoinsAtTheBack(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Workers: 1}, func(o *orderedRig) {
		jobs := named("a", "b", "plain", "plain and last attempt", "c")
		jobs[3].Retries = 0
		o.failing.Store("a", true)
		o.add(jobs[:2]...)
		o.start()
		for i, job := range jobs[2:4] {
			o.enqueue(job)
			o.awaitSequence(jobdriver.Scheduled, 2+i)
		}
		o.add(jobs[4])
		o.await(fleet.Parked, jobs[1:]...)
		o.failing.Clear()
		expect.OK(o, o.system.Retry(o.Context(), "a"))
		o.ranOnce(jobs[1:]...)
		o.startedInOrder(append(jobs[:1:1], jobs...)...)
	})
}

func TestOrderSurvivesTheLossOfTheLocks(t *testing.T) {
	eachOrdered(t, servers, fleet.Server{}, func(o *orderedRig) {
		jobs := fleet.Series("k", 30, time.Millisecond)
		o.server.Handle = func(context.Context, fleet.Job) error {
			o.wipeLocks()
			return nil
		}
		o.add(jobs...)
		o.start()
		o.start()
		o.tookTurns(jobs...)
		o.startedInOrder(jobs...)
	})
}

func TestAFirstJobWaitsForItsLockAsAnyOther(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		release := o.hold("k")
		jobs := named("a", "b", "c")
		o.add(jobs...)
		o.start()
		o.awaitLine("k", 1)
		o.await(fleet.Parked, jobs...)
		release()
		o.tookTurns(jobs...)
		o.startedInOrder(jobs...)
	})
}

func TestAnOrderedJobWhoseNameChangesLeavesItsOldSequence(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		jobs := named("a", "b", "c")
		o.add(jobs...)
		o.server.Key = func(job fleet.Job) (string, error) {
			return map[string]string{"a": "new \x00\xff {name}", "c": "k"}[job.Name], nil
		}
		o.start()
		o.ranOnce(jobs...)
	})
}

func TestCheckingReachesEveryName(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Workers: 10}, func(o *orderedRig) {
		var firsts, seconds []fleet.Job
		for i := range 70 { // more than one page
			pair := fleet.Series(fmt.Sprint("k", i), 2, 0)
			pair[0].Delay = time.Hour
			firsts, seconds = append(firsts, pair[0]), append(seconds, pair[1])
		}
		expect.OK(o, o.produce(o.Context(), slices.Concat(firsts, seconds)...))
		o.start()
		o.await(fleet.Parked, seconds...)
		for _, job := range firsts {
			expect.OK(o, o.system.Delete(o.Context(), job.Name))
		}
		o.ranOnce(seconds...)
	})
}

func TestAHaltHoldsNoLockAndSurvivesTheLossOfTheLocks(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Halt: true}, func(o *orderedRig) {
		jobs := named("a", "b")
		jobs[0].Retries = 0
		o.failing.Store("a", true)
		o.add(jobs[0])
		stop := o.start()
		o.awaitEvent(core.EventHalted)
		o.hold("k")()
		stop()
		o.wipeLocks()

		o.start()
		other := fleet.Job{Name: "other", Key: "other"}
		o.add(jobs[1], other)
		o.ranOnce(other)
		o.await(fleet.Parked, jobs[1])
		if s := o.awaitSequence(jobdriver.Failed, 1); !s.First.Halted {
			o.Errorf("operators see %+v, want a halt", s)
		}
		o.started("a other")
	})
}

// On River a job that commits late becomes first while another runs, so only the lock
// keeps the two apart.
func TestAnOrderedJobTakesAllOfASemaphore(t *testing.T) {
	eachOrdered(t, servers, fleet.Server{Lock: []core.Option{core.WithLimit(5)}}, func(o *orderedRig) {
		handle, open := gate("k")
		defer open()
		o.server.Handle = handle
		jobs := named("a")
		o.add(jobs...)
		o.start()
		o.awaitStart(jobs[0])
		if _, err := o.locks().TryAcquire(o.Context(), "k", core.WithLimit(5)); !errors.Is(err, core.ErrBusy) {
			o.Errorf("a second share gave %v, want ErrBusy", err)
		}
	})
}
