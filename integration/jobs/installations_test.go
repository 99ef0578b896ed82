package jobs

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// The databases have one name, and the jobs the same ids.
func TestTwoInstallationsThatShareTheLocksEachWakeTheirOwnJobs(t *testing.T) {
	eachOnRedis(t, []fleet.Backend{fleet.Asynq, fleet.RiverSQLite}, func(r *rig) {
		other := newRig(r.T, r.backend, r.lockRedis)
		release := r.hold("a")
		jobs := fleet.Series("a", 3, 0)
		for _, installation := range []*rig{r, other} {
			installation.serve(fleet.Server{Parking: []core.ParkOption{longGrace}})
			installation.park(jobs...)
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
		"name":      func(s *fleet.Server) { s.Key = func(job fleet.Job) (string, error) { return "new:" + job.Key, nil } },
		"namespace": func(s *fleet.Server) { s.Namespace = "new" },
	} {
		t.Run(name, func(t *testing.T) {
			eachOrdered(t, allBackends, fleet.Server{Workers: 10}, func(o *orderedRig) {
				jobs := fleet.Series("k", 31, 0)
				// The first waits, so the others are deferred before the deploy, and the newest is delivered first.
				jobs[0].Delay = time.Hour
				o.must(o.produce(o.Context(), jobs[:30]...))
				stop := o.start()
				o.await(fleet.Parked, jobs[1:30]...)
				stop()

				change(&o.server)
				next := newOrderedRig(o.rig, o.server)
				next.add(jobs[30])
				next.start()
				o.await(fleet.Parked, jobs[30])
				o.must(o.system.Retry(o.Context(), jobs[0].Name))
				o.tookTurns(jobs...)
				o.startedInOrder(jobs...)
			})
		})
	}
}

// Two middlewares may each be given a key that has a name for any job.
func TestAJobOfAnotherMiddlewareIsNotTakenForRenamed(t *testing.T) {
	eachOrdered(t, allBackends, fleet.Server{}, func(o *orderedRig) {
		theirs := fleet.Job{Name: "theirs", Key: "k", Other: true, Delay: time.Hour}
		o.add(theirs)
		ours := newOrderedRig(o.rig, fleet.Server{Key: func(job fleet.Job) (string, error) { return "ours:" + job.Key, nil }})
		ours.server.Handle = func(context.Context, fleet.Job) error { return nil }
		job := fleet.Job{Name: "ours", Key: "k"}
		ours.add(job)
		ours.start()
		o.ranOnce(job)
	})
}
