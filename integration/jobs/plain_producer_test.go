package jobs

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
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

func (r *rig) asynqRedis() *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: r.addr})
	r.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// restrict applies rules to the only user of asynq's Redis.
func (r *rig) restrict(rules ...any) (allow func()) {
	rdb := r.asynqRedis()
	expect.OK(r, rdb.Do(r.Context(), append([]any{"acl", "setuser", "default"}, rules...)...).Err())
	return func() { expect.OK(r, rdb.Do(r.Context(), "acl", "setuser", "default", "allkeys", "allcommands").Err()) }
}

// refuseJoins has the job system go on with its own work, and refuse to add a job to a sequence.
func (r *rig) refuseJoins() (allow func()) {
	const joins = `NEW.state = OLD.state AND NEW.metadata ->> 'qlock_order' IS NOT NULL AND OLD.metadata ->> 'qlock_order' IS NULL`
	driver, addr, drop := "pgx", r.addr, `DROP FUNCTION refuse CASCADE`
	create := `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''refused''; END';
		CREATE TRIGGER refuse BEFORE UPDATE ON river_job FOR EACH ROW WHEN (` + joins + `) EXECUTE FUNCTION refuse()`
	switch r.backend {
	case fleet.Asynq:
		return r.restrict("resetkeys", "~asynq:[^{]*", "~asynq:{default}:*") // as when the sequences' node of a cluster is down
	case fleet.RiverSQLite:
		driver, addr, drop = "sqlite", r.addr+"?_pragma=busy_timeout(10000)", `DROP TRIGGER refuse`
		create = `CREATE TRIGGER refuse BEFORE UPDATE ON river_job WHEN ` + joins + ` BEGIN SELECT RAISE(ABORT, 'refused'); END`
	default:
	}
	db, err := sql.Open(driver, addr)
	expect.OK(r, err)
	r.Cleanup(func() { _ = db.Close() })
	exec := func(statement string) {
		_, err := db.ExecContext(r.Context(), statement)
		expect.OK(r, err)
	}
	exec(create)
	return func() { exec(drop) }
}

func keyOrNone(job fleet.Job) (string, error) { return job.Key, nil }

// withLastAttempts leaves every second job no retry.
func withLastAttempts(jobs []fleet.Job) []fleet.Job {
	for i := 0; i < len(jobs); i += 2 {
		jobs[i].Retries = 0
	}
	return jobs
}

func TestJobsThatCannotJoinFreeTheirWorkersAndKeepTheirOrder(t *testing.T) {
	scenario := func(r *rig) {
		jobs, unlocked := withLastAttempts(fleet.Series("k", 44, 0)), fleet.Job{Name: "unlocked"}
		r.serve(fleet.Server{Policy: core.PolicyOrdered, Key: keyOrNone})
		r.enqueue(jobs[0])
		r.ranOnce(jobs[0])
		allow := r.refuseJoins()
		r.enqueue(append(jobs[1:40:40], unlocked)...)
		r.ranOnce(unlocked)
		allow()
		r.enqueue(jobs[40:]...)
		r.ranOnce(jobs...)
		r.startedInOrder(slices.Insert(jobs, 1, unlocked)...)
		if exposed, ok := r.system.(fleet.Exposed); ok {
			testserver.Eventually(r, "nothing to be left", func() bool { return len(exposed.Leftovers(r)) == 0 })
		}
	}
	eachOnRedis(t, allBackends, scenario)
	t.Run("asynq on a cluster", func(t *testing.T) {
		t.Parallel()
		// One node is enough for Redis to keep slots apart.
		addr := testserver.StartCluster(t, 1, false).Addrs()[0]
		system, err := fleet.Asynq.Open(t.Context(), addr)
		expect.OK(t, err)
		t.Cleanup(system.Close)
		scenario(&rig{T: t, backend: fleet.Asynq, system: system, addr: addr, lockRedis: testserver.StartRedis(t)})
	})
}

func TestTasksWhoseOrderCannotBeRecordedKeepTheirWorkers(t *testing.T) {
	eachOnRedis(t, []fleet.Backend{fleet.Asynq}, func(r *rig) {
		allow, jobs := r.restrict("-lrange"), withLastAttempts(fleet.Series("k", 12, 0))
		sink, logs := observer.New(zap.WarnLevel)
		r.enqueue(jobs...)
		r.serve(fleet.Server{Policy: core.PolicyOrdered, Locks: r.locks(core.WithLogger(zap.New(sink)))})
		testserver.Eventually(r, "a warning", func() bool { return logs.FilterMessageSnippet("order").Len() > 0 })
		allow()
		r.ranOnce(jobs...)
		r.startedInOrder(jobs...)
	})
}

// overtaking returns a middleware that holds the job slow back until the job fast has had some deliveries.
func (r *rig) overtaking(slow, fast fleet.Job, deliveries int) func(context.Context, fleet.Delivery, func(context.Context) error) error {
	overtaken := make(chan struct{})
	return func(ctx context.Context, d fleet.Delivery, locked func(context.Context) error) error {
		if d.Job.Name == slow.Name {
			<-overtaken
		} else if d.Job.Name == fast.Name && r.Deliveries(fast.Name) == deliveries {
			defer close(overtaken)
		}
		return locked(ctx)
	}
}

func TestAJobThatCouldNotJoinStillWaitsForAnEarlierOne(t *testing.T) {
	eachOnRedis(t, allBackends, func(r *rig) {
		allow, jobs := r.refuseJoins(), fleet.Series("k", 2, 0)
		allowOnce := sync.OnceFunc(allow)
		around := r.overtaking(jobs[0], jobs[1], 2)
		r.enqueue(jobs...)
		r.serve(fleet.Server{Policy: core.PolicyOrdered, Around: func(ctx context.Context, d fleet.Delivery, locked func(context.Context) error) error {
			defer allowOnce()
			return around(ctx, d, locked)
		}})
		r.ranOnce(jobs...)
		r.startedInOrder(jobs...)
	})
}

func TestAPlainProducersJobsKeepTheirOrderWithASlowKeyFunction(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs, unlocked := fleet.Series("k", 2, 0), fleet.Series("unlocked", 3, 0)
		handle, open := gate("unlocked")
		r.enqueue(slices.Concat(unlocked, jobs)...)
		r.serve(fleet.Server{
			Workers: 6, Policy: core.PolicyOrdered, Handle: handle, Around: r.overtaking(jobs[0], jobs[1], 1),
			Key: func(job fleet.Job) (string, error) {
				if job.Key == "unlocked" {
					time.Sleep(400 * time.Millisecond)
					return "", nil
				}
				return job.Key, nil
			},
		})
		r.ranOnce(jobs...)
		open()
		started := r.Started()
		expect.Equal(r, "in order", slices.Index(started, jobs[0].Name) < slices.Index(started, jobs[1].Name), true)
	})
}

func TestAJobKeepsItsOrderIfItsKeyFailsOnlyInALaterJobsSearch(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		jobs, failed := fleet.Series("k", 2, 0), make(chan struct{})
		var calls atomic.Int32
		r.enqueue(jobs...)
		r.serve(fleet.Server{
			Policy: core.PolicyOrdered,
			Key: func(job fleet.Job) (string, error) {
				if job.Name == jobs[0].Name && calls.Add(1) == 1 {
					close(failed)
					return "", errors.New("no answer")
				}
				return job.Key, nil
			},
			Around: func(ctx context.Context, d fleet.Delivery, locked func(context.Context) error) error {
				if d.Job.Name == jobs[0].Name {
					<-failed
					time.Sleep(300 * time.Millisecond) // it is slow
				}
				return locked(ctx)
			},
		})
		r.ranOnce(jobs...)
		r.startedInOrder(jobs...)
	})
}

func TestTasksThatAShutdownRequeuesBeforeTheyJoinKeepTheirOrder(t *testing.T) {
	for name, policy := range map[string]core.Policy{"ordered": core.PolicyOrdered, "latest": core.PolicyLatest} {
		t.Run(name, func(t *testing.T) {
			eachOnRedis(t, []fleet.Backend{fleet.Asynq}, func(r *rig) {
				jobs, unlocked := fleet.Series("k", 10, 0), fleet.Job{Name: "unlocked"}
				// The tasks stay in their search for earlier ones.
				stalled := make(chan struct{})
				defer close(stalled)
				r.enqueue(append([]fleet.Job{unlocked}, jobs...)...)
				stop := r.serve(fleet.Server{Workers: 11, Policy: policy, Key: func(job fleet.Job) (string, error) {
					if job.Name == unlocked.Name {
						<-stalled
					}
					return job.Key, nil
				}})
				rdb := r.asynqRedis()
				testserver.Eventually(r, "the tasks to arrive", func() bool {
					return rdb.ZCard(r.Context(), `asynq:{default}:qlock:arrivals:""k`).Val() == int64(len(jobs))
				})
				stop()

				r.serve(fleet.Server{Workers: 1, Policy: policy, Key: keyOrNone})
				r.await(fleet.Done, jobs...)
				started := slices.DeleteFunc(r.Started(), func(name string) bool { return name == unlocked.Name })
				if !slices.IsSorted(started) || !slices.Contains(started, jobs[9].Name) {
					r.Errorf("tasks started as %v, want them in order up to the newest", started)
				}
			})
		})
	}
}

func TestARiverJobWaitsForAnEarlierOneOfAKindThatItsProcessHasNotSeen(t *testing.T) {
	eachOnRedis(t, allBackends[1:], func(r *rig) {
		jobs := fleet.Series("k", 2, 0)
		jobs[0].Other = true
		r.enqueue(jobs...)
		r.serve(fleet.Server{Policy: core.PolicyOrdered, Around: r.overtaking(jobs[0], jobs[1], 1)})
		r.ranOnce(jobs...)
		r.startedInOrder(jobs...)
	})
}

func TestARiverJobWaitsForAnEarlierOneThatFailedBeforeTheMiddleware(t *testing.T) {
	eachOnRedis(t, allBackends[1:], func(r *rig) {
		jobs := fleet.Series("k", 2, 0)
		r.enqueue(jobs[0])
		r.serve(fleet.Server{
			Policy: core.PolicyOrdered, RetryDelay: time.Hour,
			Around: func(ctx context.Context, d fleet.Delivery, locked func(context.Context) error) error {
				if d.Job.Name == jobs[0].Name && d.Spent == 0 {
					return errors.New("not yet")
				}
				return locked(ctx)
			},
		})
		r.await(fleet.Retrying, jobs[0])
		r.park(jobs[1])
		expect.OK(r, r.system.Retry(r.Context(), jobs[0].Name))
		r.ranOnce(jobs[1])
		r.startedInOrder(jobs...)
	})
}

func TestAPlainProducersJobWithALowerIDDoesNotPassAHalt(t *testing.T) {
	eachOnRedis(t, allBackends[1:], func(r *rig) {
		o, jobs := newOrderedRig(r, fleet.Server{Halt: true}), named("delayed", "halting")
		jobs[0].Delay, jobs[1].Retries = time.Hour, 0
		o.failing.Store("halting", true)
		o.enqueue(jobs...)
		o.start()
		o.awaitEvent(core.EventHalted)
		expect.OK(o, o.system.Retry(o.Context(), "delayed"))
		o.await(fleet.Parked, jobs[0])
		o.started("halting")
	})
}

func TestARiverJobThatHasItsPlaceWaitsForAnEarlierOneOfAPlainProducer(t *testing.T) {
	eachOnRedis(t, allBackends[1:], func(r *rig) {
		o, jobs := newOrderedRig(r, fleet.Server{}), fleet.Series("k", 2, 0)
		o.enqueue(jobs[0])
		o.add(jobs[1])
		o.server.Around = r.overtaking(jobs[0], jobs[1], 1)
		o.start()
		o.ranOnce(jobs...)
		o.startedInOrder(jobs...)
	})
}

func TestALastAttemptWaitsInItsWorkerForTheNameOfAnEarlierJob(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		unlocked, last := fleet.Job{Name: "unlocked", Key: "unlocked"}, fleet.Job{Name: "last", Key: "k"}
		handle, open := gate("unlocked")
		defer open()
		r.enqueue(unlocked)
		r.serve(fleet.Server{Policy: core.PolicyOrdered, Handle: handle, Key: func(job fleet.Job) (string, error) {
			if job.Key == "unlocked" {
				time.Sleep(100 * time.Millisecond)
				return "", nil
			}
			return job.Key, nil
		}})
		r.awaitStart(unlocked)
		r.enqueue(last)
		r.ranOnce(last)
		expect.Equal(r, "deliveries", r.Deliveries(last.Name), 1)
	})
}
