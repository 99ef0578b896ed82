package core_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// system is a job system that the test works by hand.
type system struct {
	*core.Parker
	t      *testing.T
	woken  chan jobdriver.ParkedJob
	answer func(jobdriver.ParkedJob) jobdriver.WakeResult
}

func newSystem(t *testing.T, c *core.Client, answer func(jobdriver.ParkedJob) jobdriver.WakeResult, opts ...core.ParkOption) *system {
	t.Helper()
	s := &system{t: t, woken: make(chan jobdriver.ParkedJob, 100), answer: answer}
	var err error
	s.Parker, err = c.NewParker("n s/", s, append([]core.ParkOption{core.WithWaitSlots(0), core.WithGrace(time.Hour)}, opts...)...)
	expect.OK(t, err)
	return s
}

func (s *system) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	results := make([]jobdriver.WakeResult, len(jobs))
	for i, job := range jobs {
		if s.answer != nil {
			results[i] = s.answer(job)
		}
		if results[i] == jobdriver.WakeDone {
			s.woken <- job
		}
	}
	return results, nil
}

func (s *system) deliver(id string, policy core.Policy, opts ...core.Option) (ran bool, err error) {
	err = s.Do(s.t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{Queue: "q/ ", ID: id}, Policy: policy},
		func(context.Context) error { ran = true; return nil }, opts...)
	return ran, err
}

func (s *system) putBack(id string, cause error, opts ...core.Option) core.PutBack {
	s.t.Helper()
	_, err := s.deliver(id, core.PolicyWait, opts...)
	putBack, found := errors.AsType[*core.PutBack](err)
	if !found {
		s.t.Fatalf("job %s was not put back: %v", id, err)
	}
	expect.Is(s.t, putBack.Cause, cause)
	return *putBack
}

// runs waits for the job to be woken, and runs it.
func (s *system) runs(id string) jobdriver.ParkedJob {
	s.t.Helper()
	job := testserver.Receive(s.t, s.woken)
	expect.Equal(s.t, "woken job", job.Job, jobdriver.Job{Namespace: "n s/", Queue: "q/ ", ID: id})
	ran, err := s.deliver(id, core.PolicyWait)
	expect.OK(s.t, err)
	expect.Equal(s.t, "ran", ran, true)
	return job
}

func TestParkedJobsAreWokenInTurnWhoeverReleases(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var events recorder
		s, web := newSystem(t, open(core.WithObserver(&events)), nil), open()
		lease := hold(t, web, "k")
		marker := s.putBack("1", nil).Marker
		s.putBack("2", nil)
		last := enqueue(t, web, "k")
		first := collect(t, web.Line(t.Context(), "k"))[0]
		expect.Equal(t, "first in line", first.Job.ID+" "+string(first.State), "1 parked")

		expect.OK(t, lease.Release(t.Context()))
		expect.Equal(t, "marker", s.runs("1").Marker, marker)
		s.runs("2")
		last.granted(t)
		expect.Equal(t, "parked", events.await(t, core.EventParked).Job.ID, "1")
		events.await(t, core.EventWoken)
	})
}

func TestAWakeIsRetriedAndAGoneJobLeavesTheLine(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c, tries := open(), 0
		s := newSystem(t, c, func(job jobdriver.ParkedJob) jobdriver.WakeResult {
			if job.ID == "gone" {
				return jobdriver.WakeGone
			}
			switch tries++; tries {
			case 1:
				return jobdriver.WakeLater
			case 2:
				panic("boom")
			default:
				return jobdriver.WakeDone
			}
		})
		lease := hold(t, c, "k")
		s.putBack("gone", nil)
		s.putBack("slow", nil)
		expect.OK(t, lease.Release(t.Context()))
		s.runs("slow")
	})
}

func TestAnAbsentJobIsPassedOverAfterTheGrace(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		s := newSystem(t, c, nil, core.WithGrace(200*time.Millisecond))
		lease := hold(t, c, "k")
		s.putBack("absent", nil)
		next := enqueue(t, c, "k")
		expect.OK(t, lease.Release(t.Context()))
		next.granted(t)
		expect.Equal(t, "state", collect(t, c.Line(t.Context(), "k"))[0].State, core.StatePassedOver)
	})
}

func TestANewProcessChecksTheLocksOfDeadOnes(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	dead := connect(t, rdb, short)
	hold(t, dead, "k")
	newSystem(t, dead, nil).putBack("1", nil)
	expect.OK(t, dead.Close())

	newSystem(t, connect(t, rdb), nil).runs("1")
	testserver.Eventually(t, "the index is gone", func() bool { return len(rdb.Keys(t.Context(), "qlock:t:*").Val()) == 0 })
}

func TestJobsThatCannotGetInLineArePutBackOrWaitPinned(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	var events recorder
	c := connect(t, server.Client(t), core.WithObserver(&events), short)
	s := newSystem(t, c, nil)
	hold(t, c, "k")
	s.putBack("1", core.ErrQueueFull, core.WithMaxWaiters(0))

	server.Kill()
	s.putBack("1", core.ErrUnavailable)
	pinned := make(chan error)
	go func() {
		pinned <- s.Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{ID: "2"}, Pinned: true}, nothing)
	}()
	testserver.Eventually(t, "the pinned job tries twice", func() bool { return len(events.of(core.EventGaveUp)) >= 4 })
	server.Start(t)
	expect.OK(t, testserver.Receive(t, pinned))

	expect.OK(t, c.Close())
	s.putBack("1", core.ErrClosed)
}

// A hold may run late, or the head of the line be delivered after those behind it.
func TestAJobWhoseTurnIsOverdueKeepsItsWorkerOnlyWhileAnotherIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lead = 100 * time.Millisecond
		c := core.NewInMemory()
		defer c.Close()
		s := newSystem(t, c, nil, core.WithLead(lead), core.WithWaitSlots(100))
		stay := func(lock string, busy int64) time.Duration {
			start, job := time.Now(), jobdriver.Delivery{Job: jobdriver.Job{ID: "job"}, Workers: &jobdriver.Workers{Count: 4}}
			job.Workers.Busy.Store(busy)
			back, ok := errors.AsType[*core.PutBack](s.Do(t.Context(), lock, job, func(context.Context) error { return nil }))
			if !ok || back.Cause != nil {
				t.Fatalf("the job of %q was not parked", lock)
			}
			return time.Since(start)
		}
		hold(t, c, "late")
		hold(t, c, "other")
		expect.Equal(t, "the stay with no worker free", stay("late", 4), 2*lead)
		expect.Equal(t, "the next for that lock", stay("late", 4), 0)
		expect.Equal(t, "one for another lock, with a worker free", stay("other", 3), time.Second)
		expect.Equal(t, "a later one, with workers that are not counted", stay("late", 0), 2*lead)
	})
}

func TestWithWaitCountsAJobsParkedTime(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		const wait = time.Second
		c := open()
		s := newSystem(t, c, nil)
		hold(t, c, "k")
		expect.Equal(t, "the fallback delay is within the wait", s.putBack("1", nil, core.WithWait(wait)).Delay <= wait, true)
		outlast(t, c, wait)
		_, err := s.deliver("1", core.PolicyWait, core.WithWait(wait))
		expect.Is(t, err, core.ErrBusy)
		testserver.Eventually(t, "it leaves the line", func() bool { return !inspect(t, c, "k").Queued() })
	})
}

func TestAJobWithNoTypeIsNotCoalescedIntoOneThatOnlyWaits(t *testing.T) {
	c := core.NewInMemory()
	defer c.Close()
	s := newSystem(t, c, nil)
	hold(t, c, "k")
	s.putBack("waits", nil)
	_, err := s.deliver("coalesces", core.PolicyCoalesce)
	_, isPutBack := errors.AsType[*core.PutBack](err)
	expect.Equal(t, "it is put back", isPutBack, true)
}

func TestSkipAndCoalesce(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var events recorder
		s := newSystem(t, open(core.WithObserver(&events)), nil)
		outcome := func(id string, policy core.Policy, want string) {
			t.Helper()
			got := "skipped"
			if ran, err := s.deliver(id, policy); ran || err != nil {
				got = "not skipped"
			}
			expect.Equal(t, "job "+id, got, want)
		}
		expect.OK(t, s.Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{Queue: "q/ ", ID: "running"}}, func(context.Context) error {
			outcome("1", core.PolicySkip, "skipped")
			outcome("2", core.PolicyCoalesce, "not skipped")
			outcome("3", core.PolicyCoalesce, "skipped")
			outcome("2", core.PolicyCoalesce, "not skipped") // back at its own place
			outcome("running", core.PolicySkip, "not skipped")
			return nil
		}))
		expect.Equal(t, "events", len(events.of(core.EventSkipped)), 2)
		s.runs("2")
	})
}

func TestAJobsOwnResultDecides(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		s, d := newSystem(t, open(), nil), jobdriver.Delivery{Job: jobdriver.Job{ID: "1"}, Policy: core.PolicySkip}
		outlive := func(err error) error {
			return s.Do(t.Context(), "k", d, func(ctx context.Context) error { <-ctx.Done(); return err }, core.WithTTL(500*time.Millisecond))
		}
		expect.OK(t, outlive(nil))
		expect.Is(t, outlive(core.ErrQueueFull), core.ErrQueueFull, core.ErrExpired)
	})
}

func TestAClearedJobComesBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		s := newSystem(t, open(), nil)
		hold(t, open(), "k")
		s.putBack("1", nil)
		_, err := open().Clear(t.Context(), "k")
		expect.OK(t, err)
		locktest.AwaitHolders(t, open(), "k", 0)
		s.runs("1")
	})
}

func TestAHungRedisDoesNotUseUpAJobsDeadline(t *testing.T) {
	f, c := newFaulty(t, core.WithBreaker(core.Breaker{Timeout: time.Hour}))
	s := newSystem(t, c, nil)
	f.Blackhole()
	err := s.Do(timeout(t, 3*time.Second), "k", jobdriver.Delivery{Job: jobdriver.Job{ID: "1"}}, nothing)
	if putBack, found := errors.AsType[*core.PutBack](err); !found || !errors.Is(putBack.Cause, core.ErrUnavailable) {
		t.Fatalf("got %v, want a put-back for an outage", err)
	}
}

func TestAQuarantineSkipsNoJob(t *testing.T) {
	t.Parallel()
	c := connect(t, testserver.StartRedis(t).Client(t), core.WithQuarantine())
	_, err := newSystem(t, c, nil).deliver("1", core.PolicySkip)
	_, putBack := errors.AsType[*core.PutBack](err)
	expect.Equal(t, "put back", putBack, true)
}

func TestAJobThatWantsAnotherLockGivesUpItsPlace(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		c := open()
		s := newSystem(t, c, nil)
		lease := hold(t, c, "k")
		back := s.putBack("1", nil)
		s.putBack("2", nil)
		expect.OK(t, lease.Release(t.Context()))
		job := testserver.Receive(t, s.woken).Job
		s.Forget(jobdriver.ParkedJob{Job: job, Lock: back.Lock, Marker: back.Marker})
		s.runs("2")
	})
}

type brokenWaker struct{ err error }

func (w brokenWaker) Wake(context.Context, []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	return nil, w.err
}

func TestAFailedWakeIsAnEvent(t *testing.T) {
	onEachStore(t, func(t *testing.T, open opener) {
		var events recorder
		c, broken := open(core.WithObserver(&events)), errors.New("no such table")
		p, err := c.NewParker("ns", brokenWaker{broken}, core.WithWaitSlots(0))
		expect.OK(t, err)
		lease := hold(t, c, "k")
		mentions(t, p.Do(t.Context(), "k", jobdriver.Delivery{Job: jobdriver.Job{ID: "1"}}, nothing), "parked")
		expect.OK(t, lease.Release(t.Context()))
		failed := events.await(t, core.EventWakeFailed)
		expect.Is(t, failed.Err, broken)
		expect.Equal(t, "the lock and the job", failed.Name+" "+failed.Job.ID, "k 1")
	})
}

func TestAWakeThatNobodyHearsIsAnEvent(t *testing.T) {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	var events recorder
	worker, lease := connect(t, rdb), hold(t, connect(t, rdb, core.WithObserver(&events)), "k")
	newSystem(t, worker, nil).putBack("1", nil)
	expect.OK(t, worker.Close())
	testserver.Eventually(t, "the worker has unsubscribed", func() bool { return len(rdb.PubSubChannels(t.Context(), "*").Val()) == 1 })
	expect.OK(t, lease.Release(t.Context()))
	mentions(t, events.await(t, core.EventWakeFailed).Err, "no process")
}
