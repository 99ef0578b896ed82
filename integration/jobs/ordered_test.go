package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

var errFailed = errors.New("failed on purpose")

// orderedRig is a rig whose producer and servers share an ordered policy.
type orderedRig struct {
	*rig
	server  fleet.Server
	produce fleet.Producer
	failing sync.Map // the names of the jobs that fail

	mu     sync.Mutex
	events []core.Event
}

func eachOrdered(t *testing.T, backends []fleet.Backend, s fleet.Server, scenario func(*orderedRig)) {
	each(t, backends, func(r *rig) {
		o := &orderedRig{rig: r, server: s}
		if s.Policy == core.PolicyWait {
			o.server.Policy = core.PolicyOrdered
		}
		if s.RetryDelay == 0 {
			o.server.RetryDelay = time.Hour
		}
		o.server.Handle = func(ctx context.Context, job fleet.Job) error {
			if _, fails := o.failing.Load(job.Name); fails {
				return errFailed
			}
			return fleet.Work(ctx, job)
		}
		var err error
		o.produce, err = r.system.Ordered(r.Context(), o.withLocks())
		r.must(err)
		scenario(o)
	})
}

func (o *orderedRig) withLocks() fleet.Server {
	s := o.server
	s.Locks = o.locks(core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.events = append(o.events, e)
	})))
	return s
}

func (o *orderedRig) start() (stop func()) { return o.serve(o.withLocks()) }

// add enqueues jobs one by one, through the middleware.
func (o *orderedRig) add(jobs ...fleet.Job) {
	o.Helper()
	for _, job := range jobs {
		o.must(o.produce(o.Context(), job))
	}
}

func (o *orderedRig) awaitEvent(kind core.EventKind) {
	const name = "k"
	o.Helper()
	testserver.Eventually(o, fmt.Sprint("the event ", kind), func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		return slices.ContainsFunc(o.events, func(e core.Event) bool { return e.Kind == kind && e.Name == name && e.Job.ID != "" })
	})
}

// awaitSequence waits until operators see the name's first job in a state, with so
// many behind it.
func (o *orderedRig) awaitSequence(state core.JobState, behind int) (seen core.Sequence) {
	const name = "k"
	o.Helper()
	o.awaitSequences(fmt.Sprint(name, " to wait for a job that is ", state), func(all []core.Sequence) bool {
		i := slices.IndexFunc(all, func(s core.Sequence) bool { return s.First.Lock == name })
		if i >= 0 {
			seen = all[i]
		}
		return seen.First.State == state && seen.Behind == behind
	})
	return seen
}

func (o *orderedRig) awaitSequences(what string, done func([]core.Sequence) bool) {
	o.Helper()
	locks := o.locks()
	testserver.Eventually(o, what, func() bool {
		time.Sleep(pollGap)
		var all []core.Sequence
		for s, err := range locks.Sequences(o.Context(), "") {
			o.must(err)
			all = append(all, s)
		}
		return done(all)
	})
}

func (o *orderedRig) started(want string) {
	o.Helper()
	if got := strings.Join(o.Started(), " "); got != want {
		o.Errorf("jobs started as %q, want %q", got, want)
	}
}

// named returns jobs on the key "k".
func named(names ...string) (jobs []fleet.Job) {
	for _, name := range names {
		jobs = append(jobs, fleet.Job{Name: name, Key: "k", Retries: 2})
	}
	return jobs
}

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
		s := o.awaitSequence(core.JobScheduled, 2)
		if first := s.First; !first.HasFailed || time.Until(first.At) < 50*time.Minute || first.Type != "job" || s.Namespace == "" {
			o.Errorf("operators see %+v, want a retry in an hour", s)
		}
		o.hold("k")()
		other := fleet.Job{Name: "other", Key: "other"}
		o.add(other)
		o.await(fleet.Done, other) // so the only worker is free

		o.failing.Clear()
		o.must(o.system.Retry(o.Context(), "a"))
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
		o.must(o.system.Delete(o.Context(), "removed early"))
		o.start()
		o.await(fleet.Retrying, jobs[1])
		o.must(o.system.Delete(o.Context(), "deleted"))
		o.await(fleet.Retrying, jobs[2])
		o.must(o.system.Cancel(o.Context(), "cancelled"))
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
			o.must(o.system.Retry(o.Context(), name))
			o.awaitSequence(core.JobScheduled, 2+i)
		}
		o.must(o.system.Retry(o.Context(), "stuck"))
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
				if s := o.awaitSequence(core.JobFailed, 1); !s.First.Halted {
					o.Errorf("operators see %+v, want a halt", s)
				}
				o.must(o.system.Retry(o.Context(), "a")) // and it fails again
				testserver.Eventually(o, "a second failure", func() bool { return o.runs(jobs[0]) == 2 })
				o.await(fleet.Dead, jobs[0])
				o.await(fleet.Parked, jobs[1])
				o.started("a a")

				if o.failing.Clear(); end == "retry" {
					o.must(o.system.Retry(o.Context(), "a"))
				} else {
					o.must(o.system.Delete(o.Context(), "a"))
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
		o.must(o.system.Delete(o.Context(), "a"))
		o.awaitEvent(core.EventResumed)
	})
}

func TestAJobThatIsDeliveredAfterItsSuccessIsAcknowledgedUnrun(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		var lost atomic.Bool
		o.server.After = func(job fleet.Job, err error) error {
			if job.Name == "a" && err == nil && !lost.Swap(true) {
				return errFailed // the job system never hears of the success
			}
			return err
		}
		jobs := named("a", "b")
		o.add(jobs...)
		o.start()
		o.await(fleet.Retrying, jobs[0])
		o.ranOnce(jobs[1])
		o.must(o.system.Retry(o.Context(), "a"))
		if status := o.await(fleet.Done, jobs[0]); status.Skipped {
			o.Error("a job that ran is recorded as skipped")
		}
		o.awaitEvent(core.EventAcknowledged)
		o.started("a b")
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
			o.awaitSequence(core.JobScheduled, 2+i)
		}
		o.add(jobs[4])
		o.await(fleet.Parked, jobs[1:]...)
		o.failing.Clear()
		o.must(o.system.Retry(o.Context(), "a"))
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

func TestLatestRunsTheNewestJobOfEachType(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyLatest}, func(o *orderedRig) {
		jobs := fleet.Series("k", 14, 0)
		// These two are further apart than one read of the sequence goes.
		jobs[0].Other, jobs[11].Other = true, true
		o.add(jobs...)
		o.must(o.system.Delete(o.Context(), "k-13"))
		o.start()
		o.ranOnce(jobs[11], jobs[12])
		o.started("k-11 k-12")
		for _, job := range jobs[:11] {
			if status := o.await(fleet.Done, job); !status.Skipped || status.Lock != "k" {
				o.Errorf("%s ended as %+v, want it skipped", job.Name, status)
			}
		}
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

func TestTendingReachesEveryName(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Workers: 10}, func(o *orderedRig) {
		var firsts, seconds []fleet.Job
		for i := range 70 { // more than one page
			pair := fleet.Series(fmt.Sprint("k", i), 2, 0)
			pair[0].Delay = time.Hour
			firsts, seconds = append(firsts, pair[0]), append(seconds, pair[1])
		}
		o.must(o.produce(o.Context(), slices.Concat(firsts, seconds)...))
		o.start()
		o.await(fleet.Parked, seconds...)
		for _, job := range firsts {
			o.must(o.system.Delete(o.Context(), job.Name))
		}
		o.ranOnce(seconds...)
	})
}

func TestLatestWithADelayIsADebounce(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyLatest}, func(o *orderedRig) {
		jobs := named("a", "b", "c")
		jobs[1].Delay, jobs[2].Delay = time.Second, time.Hour
		o.add(jobs...)
		o.start()
		for _, job := range jobs[:2] {
			if status := o.await(fleet.Done, job); !status.Skipped {
				o.Errorf("%s ended as %+v, want it skipped", job.Name, status)
			}
		}
		o.awaitEvent(core.EventSkipped)
		o.started("")
		o.must(o.system.Retry(o.Context(), "c"))
		o.ranOnce(jobs[2])
	})
}

func TestLatestLetsARunningJobFinishAndThenRunsTheNewest(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Policy: core.PolicyLatest}, func(o *orderedRig) {
		handle, open := gate("k")
		o.server.Handle = handle
		jobs := named("a", "b", "c")
		o.add(jobs[0])
		o.start()
		o.awaitStart(jobs[0])
		o.add(jobs[1:]...)
		o.await(fleet.Parked, jobs[1:]...)
		open()
		o.tookTurns(jobs[0], jobs[2])
		o.started("a c")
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
		o.awaitSequence(core.JobFailed, 1)
		o.must(o.system.Retry(o.Context(), "a"))
		o.ranOnce(jobs[1])
		o.awaitEvent(core.EventResumed)
		o.started("a b")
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
		if s := o.awaitSequence(core.JobFailed, 1); !s.First.Halted {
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
