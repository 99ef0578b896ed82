package jobs

import (
	"context"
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

func TestAPlainProducersJobsKeepTheirOrderWithASlowKeyFunction(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs, unlocked := fleet.Series("k", 2, 0), fleet.Series("unlocked", 3, 0)
		handle, open := gate("unlocked")
		overtaken := make(chan struct{})
		r.serve(fleet.Server{
			Workers: 6, Policy: core.PolicyOrdered, Handle: handle,
			Key: func(job fleet.Job) (string, error) {
				if job.Key == "unlocked" {
					time.Sleep(400 * time.Millisecond)
					return "", nil
				}
				return job.Key, nil
			},
			// The first job reaches the middleware only after the second has left it.
			Around: func(ctx context.Context, d fleet.Delivery, locked func(context.Context) error) error {
				if d.Job.Name == jobs[0].Name {
					<-overtaken
				} else if d.Job.Name == jobs[1].Name && r.Deliveries(d.Job.Name) == 1 {
					defer close(overtaken)
				}
				return locked(ctx)
			},
		})
		r.enqueue(slices.Concat(unlocked, jobs)...)
		r.ranOnce(jobs...)
		open()
		r.atMost("the first job's position", slices.Index(r.Started(), jobs[0].Name), slices.Index(r.Started(), jobs[1].Name))
	})
}

// refuseJoins has asynq's Redis refuse a command that a task needs to join its sequence, and asynq does not.
func (r *rig) refuseJoins() (allow func()) {
	rdb := redis.NewClient(&redis.Options{Addr: r.addr})
	r.Cleanup(func() { _ = rdb.Close() })
	expect.OK(r, rdb.ACLSetUser(r.Context(), "default", "-lrange").Err())
	return func() { expect.OK(r, rdb.ACLSetUser(r.Context(), "default", "+lrange").Err()) }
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
