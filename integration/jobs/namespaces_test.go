package jobs

import (
	"fmt"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// The databases have one name, and the jobs the same ids.
func TestTwoApplicationsThatShareTheLocksEachWakeTheirOwnJobs(t *testing.T) {
	eachOnRedis(t, []fleet.Backend{fleet.Asynq, fleet.RiverSQLite}, func(r *rig) {
		other := newRig(r.T, r.backend, r.lockRedis)
		release := r.hold("a")
		jobs := fleet.Series("a", 3, 0)
		for _, application := range []*rig{r, other} {
			application.serve(fleet.Server{Parking: []core.ParkOption{longGrace}})
			application.park(jobs...)
		}
		r.awaitLine("a", 6)
		release()
		r.ranOnce(jobs...)
		other.ranOnce(jobs...)
	})
}

func TestNamespacesKeepTheSequencesOfOneDatabaseApart(t *testing.T) {
	for name, namespaces := range map[string][2]string{"both given": {"shop", "billing"}, "one given": {"", "billing"}} {
		t.Run(name, func(t *testing.T) {
			eachOnRedis(t, allBackends, func(r *rig) {
				var jobs []fleet.Job
				var apps []*orderedRig
				for i, namespace := range namespaces {
					queue := fmt.Sprint("queue_", i)
					app := newOrderedRig(r, fleet.Server{Policy: core.PolicyLatest, Namespace: namespace, Queues: []string{queue}, OwnQueues: true})
					job := fleet.Job{Name: "job of " + queue, Key: "k", Queue: queue}
					app.add(job)
					jobs, apps = append(jobs, job), append(apps, app)
				}
				apps[1].start()
				r.ranOnce(jobs[1]) // although the other's has no worker yet
				apps[0].start()
				r.ranOnce(jobs[0])
			})
		})
	}
}

func TestOrderedJobsKeepTheirOrderWhenADeployChangesTheirNameOrNamespace(t *testing.T) {
	for name, change := range map[string]func(*fleet.Server){
		"name":      func(s *fleet.Server) { s.Key = renamed },
		"namespace": func(s *fleet.Server) { s.Namespace = "new" },
	} {
		t.Run(name, func(t *testing.T) {
			eachOrdered(t, allBackends, fleet.Server{Workers: 10}, func(o *orderedRig) {
				jobs := fleet.Series("k", 31, 0)
				// The first waits, so the others are deferred before the deploy, and the newest is delivered first.
				jobs[0].Delay = time.Hour
				expect.OK(o, o.produce(o.Context(), jobs[:30]...))
				stop := o.start()
				o.await(fleet.Parked, jobs[1:30]...)
				stop()

				change(&o.server)
				next := newOrderedRig(o.rig, o.server)
				next.add(jobs[30])
				next.start()
				o.await(fleet.Parked, jobs[30])
				expect.OK(o, o.system.Retry(o.Context(), jobs[0].Name))
				o.tookTurns(jobs...)
				o.startedInOrder(jobs...)
			})
		})
	}
}

func TestARenamedJobOfAnotherTypeStaysAheadOfANewOne(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		jobs := named("old", "new")
		jobs[0].Other, jobs[0].Delay = true, time.Hour
		o.add(jobs[0])
		next := newOrderedRig(o.rig, fleet.Server{Key: renamed})
		next.add(jobs[1])
		next.start()
		o.await(fleet.Parked, jobs[1])
		expect.OK(o, o.system.Retry(o.Context(), "old"))
		o.ranOnce(jobs...)
		o.startedInOrder(jobs...)
	})
}

func TestARenameWaitsForAJobThatStillRunsUnderTheOldName(t *testing.T) {
	eachOrdered(t, servers, fleet.Server{Workers: 1}, func(o *orderedRig) {
		handle, open := gate("k")
		o.server.Handle = handle
		jobs := named("old", "new")
		o.add(jobs[0])
		o.start()
		o.awaitStart(jobs[0])
		next := newOrderedRig(o.rig, fleet.Server{Key: renamed, Queues: []string{"new"}, OwnQueues: true})
		next.liveness, jobs[1].Queue = shortLiveness, "new"
		next.add(jobs[1])
		next.start()
		o.awaitDeliveries(3, jobs[1]) // which takes longer than a wrong rescue would
		open()
		o.tookTurns(jobs...)
		o.startedInOrder(jobs...)
	})
}

// Two middlewares may each be given a key that has a name for any job.
func TestAJobOfAnotherMiddlewareIsNotTakenForRenamed(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		o.add(fleet.Job{Name: "theirs", Key: "k", Other: true, Delay: time.Hour})
		ours := newOrderedRig(o.rig, fleet.Server{Key: renamed})
		job := fleet.Job{Name: "ours", Key: "k"}
		ours.add(job)
		server, theirs := ours.withLocks(), o.server
		theirs.Locks = server.Locks
		_, err := o.system.Ordered(o.Context(), theirs)
		expect.OK(o, err)
		o.serve(server)
		o.ranOnce(job)
	})
}

func TestAMiddlewareLeavesAloneTheJobsOfAnotherNamespaceThatPassThroughIt(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{Namespace: "theirs"}, func(o *orderedRig) {
		jobs := named("passes", "waits", "last")
		jobs[1].Delay = time.Hour
		o.add(jobs[:2]...)
		noName := func(fleet.Job) (string, error) { return "", nil }
		stop := newOrderedRig(o.rig, fleet.Server{Namespace: "ours", Key: noName}).start()
		o.ranOnce(jobs[0])
		stop()
		o.add(jobs[2])
		o.awaitSequence(jobdriver.Scheduled, 1)
	})
}

func renamed(job fleet.Job) (string, error) { return "new:" + job.Key, nil }
