package tenants

import (
	"fmt"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const shortWork = 20 * time.Millisecond

var limited = []core.Option{core.WithLimit(tenantLimit)}

func also(opts ...core.Option) []fleet.Also {
	return []fleet.Also{{Key: func(job fleet.Job) string { return job.Also }, Lock: opts}}
}

func needing(further string, jobs []fleet.Job) []fleet.Job {
	for i := range jobs {
		jobs[i].Also = further
	}
	return jobs
}

// Burst is what happens to 50 small tenants that come behind many jobs.
type Burst struct {
	// Deliveries and Wait are from the first delivery until the last of them starts.
	Deliveries int
	Wait       time.Duration
	// Displacement is the furthest that a job of the burst has started from its own place.
	Displacement int
}

// BurstOfOneTenant has n jobs of one tenant, of which it lets the first drained start.
func (s Stage) BurstOfOneTenant(n, drained int) Burst {
	return s.burst(fleet.Series("big", n, shortWork), drained, fleet.Server{Lock: limited})
}

// BurstAtAVendor has n jobs of different accounts, which share a further lock.
func (s Stage) BurstAtAVendor(n, drained int) Burst {
	return s.burst(needing("vendor", oneEach("big", n, shortWork)), drained, fleet.Server{Also: also(limited...)})
}

func (s Stage) burst(jobs []fleet.Job, drained int, server fleet.Server) Burst {
	const small = 50
	r := s.newRun()
	r.enqueue(jobs...)
	r.enqueue(oneEach(smallPrefix, small, shortWork)...)
	defer r.serve(server)()
	starts := r.await(small, smallPrefix)
	last := starts[len(starts)-1]
	r.hurryUp()
	return Burst{last.deliveries, last.at.Sub(starts[0].at), displacement(jobs, r.await(drained, "big"))}
}

// FullWorkers has ten tenants keep all the workers busy with jobs of half a second. It returns how many of
// those start before ten small tenants that come after the first jobs.
func (s Stage) FullWorkers(inTurn bool, first int) int {
	const work = 500 * time.Millisecond
	r := s.newRun()
	r.enqueue(manyEach(10, 100, work, inTurn)...)
	defer r.serve(fleet.Server{Lock: limited})()
	r.await(first, "big")
	return r.startsBeforeLatecomers(oneEach(smallPrefix, 10, work))
}

// FullWorkersInOrder is FullWorkers for 30 ordered names, whose jobs are enqueued in turn.
func (s Stage) FullWorkersInOrder(plainProducer bool, first int) int {
	const work = 500 * time.Millisecond
	r, server := s.newRun(), fleet.Server{Policy: core.PolicyOrdered}
	producer, err := s.System.Ordered(s.Context(), r.describe(server))
	expect.OK(s, err)
	if plainProducer {
		producer = s.System.Enqueue
	}
	r.enqueueBy(producer, manyEach(30, 30, work, true))
	defer r.serve(server)()
	r.await(first, "big")
	return r.startsBeforeLatecomers(oneEach(smallPrefix, 10, work))
}

// SharedVendor has 600 jobs of one tenant need a vendor's rate of 20 a second. It returns how many of those
// start before ten small tenants that come after the first jobs. A job takes its locks in the order of their
// names, so the vendor's matters.
func (s Stage) SharedVendor(vendor string, first int) int {
	r := s.newRun()
	r.enqueue(needing(vendor, fleet.Series("big", 600, shortWork))...)
	defer r.serve(fleet.Server{Lock: limited, Also: also(core.Shared(), core.WithRate(20, time.Second))})()
	r.await(first, "big")
	return r.startsBeforeLatecomers(needing(vendor, oneEach(smallPrefix, 10, shortWork)))
}

// GapWithoutWorkers parks some jobs, and stops the workers for 6 s while a producer lives on. It returns
// how many deliveries then run nothing, until drained jobs have started.
func (s Stage) GapWithoutWorkers(parked, drained int) int {
	const gap = 6 * time.Second
	r, locks := s.newRun(), s.Locks()
	lease, err := locks.Acquire(s.Context(), "big")
	expect.OK(s, err)
	r.enqueue(fleet.Series("big", parked, time.Millisecond)...)
	stop := r.serve(fleet.Server{})
	defer stop()
	testserver.Eventually(s, "all the jobs are parked", func() bool {
		info, err := locks.Inspect(s.Context(), "big")
		return err == nil && info.Parked == parked && info.Waiting == 0
	})
	_, err = s.System.Ordered(s.Context(), r.describe(fleet.Server{}))
	expect.OK(s, err)
	stop()
	expect.OK(s, lease.Release(s.Context()))
	time.Sleep(gap)

	before, _ := r.counts()
	defer r.serve(fleet.Server{})()
	starts := r.await(drained, "big")
	return starts[drained-1].deliveries - before - drained
}

// PlainProducer has 300 ordered jobs on three names, and returns how many start before an earlier one.
func (s Stage) PlainProducer() (inversions int) {
	const names, each = 3, 100
	r, server := s.newRun(), fleet.Server{Policy: core.PolicyOrdered}
	_, err := s.System.Ordered(s.Context(), r.describe(server)) // for River's indexes
	expect.OK(s, err)
	r.enqueue(manyEach(names, each, time.Millisecond, true)...)
	defer r.serve(server)()
	next := map[string]int{}
	for _, started := range r.await(names*each, "big") {
		if started.Name != fmt.Sprint(started.Key, "-", next[started.Key]) {
			inversions++
		}
		next[started.Key]++
	}
	return inversions
}

// LimitAboveTheWorkers has a burst parked under a limit of twice the workers. It returns how many deliveries run
// nothing until a thousand of its jobs have started.
func (s Stage) LimitAboveTheWorkers() int { return s.generous(core.WithLimit(2 * servers * workers)) }

// RateAboveTheWorkers does the same under a rate of ten times what the workers can do.
func (s Stage) RateAboveTheWorkers() int {
	return s.generous(core.Shared(), core.WithRate(10*servers*workers, shortWork))
}

func (s Stage) generous(lock ...core.Option) int {
	const drained = 1000
	r := s.newRun()
	r.enqueue(fleet.Series("big", 2*drained, shortWork)...)
	defer r.serve(fleet.Server{Lock: lock})()
	r.await(drained, "big")
	deliveries, starts := r.counts()
	r.hurryUp()
	return deliveries - starts
}

// Semaphore has 2,500 jobs share a limit of 5, and returns the share of it that is in use after the first 500.
func (s Stage) Semaphore() float64 {
	const jobs, first, limit = 2500, 500, 5
	r := s.newRun()
	r.enqueue(fleet.Series("big", jobs, shortWork)...)
	defer r.serve(fleet.Server{Lock: []core.Option{core.WithLimit(limit)}})()
	worked := func(n int) (time.Duration, time.Time) {
		r.await(n, "big")
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.worked, time.Now()
	}
	before, from := worked(first)
	after, until := worked(jobs)
	return (after - before).Seconds() / until.Sub(from).Seconds() / limit
}
