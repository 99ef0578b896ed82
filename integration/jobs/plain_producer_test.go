package jobs

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestOrderedJobsOfAPlainProducerKeepTheirOrder(t *testing.T) {
	eachOnRedis(t, allBackends, func(r *rig) { r.atMost("inversions", r.stage().PlainProducer(), 0) })
}

func TestAPlainProducersJobsKeepTheirOrderThroughASlowStartUp(t *testing.T) {
	eachOnRedis(t, allBackends, func(r *rig) {
		o := newOrderedRig(r, fleet.Server{})
		// Before its first job, a server asks the key function about each sequence's first.
		stored := fleet.Job{Name: "stored", Key: "other", Delay: time.Hour}
		o.add(stored)
		slowOnce := sync.OnceFunc(func() { time.Sleep(1500 * time.Millisecond) })
		o.server.Key = func(job fleet.Job) (string, error) {
			if job.Name == stored.Name {
				slowOnce()
			}
			return job.Key, nil
		}
		jobs := fleet.Series("k", 12, 0)
		o.enqueue(jobs...)
		o.start()
		o.ranOnce(jobs...)
		o.startedInOrder(jobs...)
	})
}

func TestAPlainProducersJobKeepsItsPlaceIfItsLockOptionsFail(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs := fleet.Series("k", 3, 0)
		r.enqueue(jobs...)
		r.serve(fleet.Server{Workers: 1, Policy: core.PolicyOrdered, LockFunc: func(job fleet.Job) []core.Option {
			if job.Name == jobs[0].Name && r.Deliveries(job.Name) == 1 {
				return []core.Option{core.WithLimit(-1)}
			}
			return nil
		}})
		expect.Equal(r, "attempts that it spent", r.await(fleet.Done, jobs[0]).Spent, 1)
		r.ranOnce(jobs[1:]...)
		r.startedInOrder(jobs...)
	})
}

// refuseJoins has asynq's Redis refuse a command that a task needs to join its sequence, and asynq does not.
func (r *rig) refuseJoins() (allow func()) {
	rdb := redis.NewClient(&redis.Options{Addr: r.addr})
	r.Cleanup(func() { _ = rdb.Close() })
	expect.OK(r, rdb.Do(r.Context(), "acl", "setuser", "default", "-lrange").Err())
	return func() { expect.OK(r, rdb.Do(r.Context(), "acl", "setuser", "default", "+lrange").Err()) }
}

func TestAPlainProducersJobsKeepTheirOrderThroughAFailureToJoin(t *testing.T) {
	eachOnRedis(t, []fleet.Backend{fleet.Asynq}, func(r *rig) {
		allow, jobs := r.refuseJoins(), fleet.Series("k", 12, 0)
		sink, logs := observer.New(zap.WarnLevel)
		r.enqueue(jobs...)
		r.serve(fleet.Server{Policy: core.PolicyOrdered, Locks: r.locks(core.WithLogger(zap.New(sink)))})
		testserver.Eventually(r, "a warning", func() bool { return logs.FilterMessageSnippet("the order of jobs").Len() > 0 })
		allow()
		r.ranOnce(jobs...)
		r.startedInOrder(jobs...)
	})
}

func TestALastingFailureToJoinBlocksTheWorkersOnlyOnce(t *testing.T) {
	eachOnRedis(t, []fleet.Backend{fleet.Asynq}, func(r *rig) {
		allow, jobs := r.refuseJoins(), fleet.Series("k", 12, 0)
		unlocked := fleet.Job{Name: "unlocked"}
		r.enqueue(append(jobs, unlocked)...)
		r.serve(fleet.Server{Workers: 1, Policy: core.PolicyOrdered, Key: func(job fleet.Job) (string, error) { return job.Key, nil }})
		r.awaitDeliveries(1, jobs[1])
		r.ranOnce(unlocked)
		allow()
		r.ranOnce(jobs...)
	})
}

// A crash would end it unrun.
func TestALastAttemptThatCannotJoinDoesNotKeepItsWorker(t *testing.T) {
	eachOnRedis(t, []fleet.Backend{fleet.Asynq}, func(r *rig) {
		allow, last, jobs := r.refuseJoins(), fleet.Job{Name: "last", Key: "other"}, fleet.Series("k", 8, 0)
		r.enqueue(append([]fleet.Job{last}, jobs...)...)
		r.serve(fleet.Server{Policy: core.PolicyOrdered})
		r.awaitDeliveries(1, jobs[3]) // in the worker that it has left
		allow()
		r.ranOnce(append(jobs, last)...)
		started := slices.DeleteFunc(r.Started(), func(name string) bool { return name == last.Name })
		expect.Equal(r, "the others, which have kept theirs, are in order", slices.IsSorted(started), true)
	})
}
