package jobs

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

var shortFallback = []core.ParkOption{core.WithBackstop(200 * time.Millisecond), core.WithWaitSlots(0)}

func (r *rig) wantError(status fleet.Status, text string) {
	r.Helper()
	if !strings.Contains(status.LastError, text) {
		r.Errorf("recorded error %q, want it to contain %q", status.LastError, text)
	}
}

func TestMoreDeferralsThanRetriesSpendNone(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		release := r.hold("a")
		r.serve(fleet.Server{Parking: shortFallback})
		job := fleet.Job{Name: "frugal", Key: "a", Retries: 1}
		r.enqueue(job)
		r.awaitDeliveries(4, job)
		release()
		r.tookTurns(job)
	})
}

func TestJobsWithASingleAttemptAreNotLost(t *testing.T) {
	each(t, servers, func(r *rig) {
		jobs := fleet.Series("a", 30, work)
		for i := range jobs {
			jobs[i].Retries = 0
		}
		release := r.hold("a")
		r.enqueue(jobs...)
		r.serve(fleet.Server{})
		r.serve(fleet.Server{})
		r.awaitSeen(jobs[:4]...)
		release()
		r.tookTurns(jobs...)
	})
}

// A worker that died would take the job's only attempt with it.
func TestAJobOnItsLastAttemptNeverWaitsInAWorker(t *testing.T) {
	for _, policy := range []core.Policy{core.PolicyWait, core.PolicyCoalesce, core.PolicyOrdered} {
		t.Run(fmt.Sprint("policy ", policy), func(t *testing.T) {
			each(t, servers, func(r *rig) {
				// With this lead any other job would wait in its worker for good.
				server := fleet.Server{Workers: 2, Policy: policy, Parking: []core.ParkOption{core.WithLead(time.Hour)}}
				release := r.hold("a")
				r.serve(server)
				jobs := []fleet.Job{{Name: "first", Key: "a"}, {Name: "second", Key: "a", Other: true}}
				r.park(jobs...)
				other := fleet.Job{Name: "other", Key: "b"}
				r.enqueue(other)
				r.ranOnce(other)
				release()
				r.tookTurns(jobs...)
				r.startedInOrder(other, jobs[0], jobs[1])
			})
		})
	}
}

func TestFullLinePutsAJobBackAtNoCost(t *testing.T) {
	each(t, servers, func(r *rig) {
		release := r.hold("a")
		r.serve(fleet.Server{Lock: []core.Option{core.WithMaxWaiters(1)}, Parking: shortFallback})
		jobs := fleet.Series("a", 3, 0)
		r.park(jobs...)
		release()
		r.tookTurns(jobs...)
	})
}

func TestWaitLimitCountsParkedTime(t *testing.T) {
	each(t, servers, func(r *rig) {
		defer r.hold("a")()
		const limit = 2 * time.Second
		r.serve(fleet.Server{Lock: []core.Option{core.WithWait(limit)}})
		job := fleet.Job{Name: "impatient", Key: "a", Retries: 1}
		start := time.Now()
		r.enqueue(job)
		r.wantError(r.await(fleet.Dead, job), "is busy")
		if waited := time.Since(start); waited < limit || r.runs(job) != 0 {
			r.Errorf("gave up after %v and %d runs", waited, r.runs(job))
		}
	})
}

func TestHandlersOwnBusyErrorIsAPlainFailure(t *testing.T) {
	each(t, servers, func(r *rig) {
		defer r.hold("inner")()
		locks := r.locks()
		r.serve(fleet.Server{Locks: locks, Handle: func(ctx context.Context, _ fleet.Job) error {
			return locks.Do(ctx, "inner", func(context.Context) error { return nil }, core.WithWait(0))
		}})
		job := fleet.Job{Name: "nested", Key: "outer", Retries: 1}
		r.enqueue(job)
		r.wantError(r.await(fleet.Dead, job), "is busy")
		r.startedInOrder(job, job)
	})
}

func TestKeyErrorFailsTheJobAndNamesTheCause(t *testing.T) {
	each(t, servers, func(r *rig) {
		r.serve(fleet.Server{})
		job := fleet.Job{Name: "keyless"}
		r.enqueue(job)
		r.wantError(r.await(fleet.Dead, job), `field "key": empty`)
		r.startedInOrder()
	})
}

func TestPerJobTTLCancelsItsJobAndIsRecorded(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		hung, next := fleet.Job{Name: "hung", Key: "a", Work: time.Hour}, fleet.Job{Name: "next", Key: "a", Work: time.Second}
		r.serve(fleet.Server{Lock: []core.Option{core.WithTTL(time.Hour)}, LockFunc: func(job fleet.Job) []core.Option {
			if job == hung {
				return []core.Option{core.WithTTL(500 * time.Millisecond)}
			}
			return nil
		}})
		r.enqueue(hung, next)
		r.wantError(r.await(fleet.Dead, hung), core.ErrExpired.Error())
		r.ranOnce(next)
	})
}

func TestJobThatFinishesAfterItsLeaseIsNotRunAgain(t *testing.T) {
	each(t, servers, func(r *rig) {
		r.serve(fleet.Server{
			Lock: []core.Option{core.WithTTL(500 * time.Millisecond)},
			Handle: func(ctx context.Context, _ fleet.Job) error {
				<-ctx.Done()
				return nil
			},
		})
		job := fleet.Job{Name: "late", Key: "a", Retries: 2}
		r.enqueue(job)
		r.ranOnce(job)
	})
}

func TestPanickingJobFreesItsLock(t *testing.T) {
	each(t, servers, func(r *rig) {
		r.serve(fleet.Server{Handle: func(context.Context, fleet.Job) error { panic("broken job") }})
		job := fleet.Job{Name: "broken", Key: "a"}
		r.enqueue(job)
		r.wantError(r.await(fleet.Dead, job), "broken job")
		lease, err := r.locks().TryAcquire(r.Context(), "a")
		expect.OK(r, err)
		expect.OK(r, lease.Release(r.Context()))
	})
}

func TestRefusalByTheLocksRedisSpendsNoAttempt(t *testing.T) {
	eachOnRedis(t, servers, func(r *rig) {
		r.lockRedis.Do(r, "acl", "setuser", "default", "-@scripting")
		// A refusal is no outage, so the job must not run unlocked either.
		r.serve(fleet.Server{Lock: []core.Option{core.FailOpen()}})
		job := fleet.Job{Name: "refused", Key: "a", Retries: 1}
		r.enqueue(job)
		r.awaitDeliveries(2, job)
		r.startedInOrder()
		r.lockRedis.Do(r, "acl", "setuser", "default", "+@all")
		r.tookTurns(job)
	})
}

func TestParkedJobNamesItsLockAndKeepsItsLastError(t *testing.T) {
	each(t, allBackends, func(r *rig) {
		const failure = `said "no", then asynqlock`
		// PostgreSQL stores no NUL in JSON, and asynq no invalid UTF-8 in an error.
		const lock = "a \"b\"\x00\xff], depth 1"
		var failed atomic.Bool
		r.serve(fleet.Server{
			Parking: shortFallback,
			Key: func(fleet.Job) (string, error) {
				if failed.Load() {
					return lock, nil
				}
				return "free", nil
			},
			Handle: func(context.Context, fleet.Job) error {
				failed.Store(true)
				return errors.New(failure)
			},
		})
		r.hold(lock)
		job := fleet.Job{Name: "unlucky", Retries: 2}
		r.enqueue(job)
		r.awaitDeliveries(4, job) // a failure, then parks that each replace the one before
		if status := r.await(fleet.Parked, job); status != (fleet.Status{State: fleet.Parked, Spent: 1, LastError: failure, Lock: lock}) {
			r.Errorf("status = %+v", status)
		}
	})
}
