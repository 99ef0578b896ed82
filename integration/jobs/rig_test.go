package jobs

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	testserver.RunRole(testserver.Roles{"worker": workerProcess, "replacer": replacerProcess})
	// These tests mostly wait. The command line still overrides this.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

var (
	servers     = []fleet.Backend{fleet.Asynq, fleet.River}
	allBackends = []fleet.Backend{fleet.Asynq, fleet.River, fleet.RiverSQLite}
)

// pollGap spares the servers that a test polls.
const pollGap = 20 * time.Millisecond

// noFallback outlasts any test, so a parked job that runs was really woken.
var noFallback = core.WithBackstop(time.Hour)

// longGrace outlasts any test, so a line that moves did not wait for anyone absent.
var longGrace = core.WithGrace(10 * time.Minute)

// rig is a job system, and a Redis of its own for the locks.
type rig struct {
	*testing.T
	fleet.Ledger
	backend   fleet.Backend
	system    fleet.System
	addr      string
	lockRedis *testserver.Redis
	// lockDB has the locks instead, unless its Kind is empty.
	lockDB sqltest.Database
}

// each runs a scenario on every backend with the locks in Redis, and on one of them
// with them in a SQL store. To save time the scenario's name picks one store,
// unless QLOCK_STORES is "all".
func each(t *testing.T, backends []fleet.Backend, scenario func(*rig)) {
	eachOnRedis(t, backends, scenario)
	kinds, backend := sqltest.Databases, backends[min(1, len(backends)-1)]
	if os.Getenv("QLOCK_STORES") != "all" {
		kinds = kinds[crc32.ChecksumIEEE([]byte(t.Name()))%3:][:1]
	}
	for _, kind := range kinds {
		t.Run(string(backend)+"/locks in "+string(kind), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, backend, testserver.StartRedis(t))
			r.lockDB = kind.Start(t)
			scenario(r)
		})
	}
}

// eachOnRedis is for a scenario that breaks Redis itself.
func eachOnRedis(t *testing.T, backends []fleet.Backend, scenario func(*rig)) {
	t.Parallel()
	for _, backend := range backends {
		t.Run(string(backend), func(t *testing.T) {
			t.Parallel()
			scenario(newRig(t, backend, testserver.StartRedis(t)))
		})
	}
}

func newRig(t *testing.T, backend fleet.Backend, lockRedis *testserver.Redis) *rig {
	r := &rig{T: t, backend: backend, lockRedis: lockRedis}
	r.system, r.addr = backend.Start(t)
	return r
}

// locks returns a new client, as another process would have.
func (r *rig) locks(opts ...core.ClientOption) *core.Client {
	if r.lockDB.Kind != "" {
		return r.lockDB.Client(r, opts...)
	}
	locks, err := core.New(r.lockRedis.Client(r), opts...)
	expect.OK(r, err)
	r.Cleanup(func() { _ = locks.Close() })
	return locks
}

// wipeLocks has the locks' store lose its data.
func (r *rig) wipeLocks() {
	if r.lockDB.Kind == "" {
		r.lockRedis.Do(r, "flushall")
		return
	}
	r.lockDB.Wipe(r)
}

// hold takes a lock from a client that runs no jobs.
func (r *rig) hold(name string) (release func()) {
	lease, err := r.locks().Acquire(r.Context(), name)
	expect.OK(r, err)
	return func() { expect.OK(r, lease.Release(r.Context())) }
}

// serve starts a server that reports to the ledger. stop shuts it down and
// closes its locks.
func (r *rig) serve(s fleet.Server) (stop func()) {
	handle := s.Handle
	if handle == nil {
		handle = fleet.Work
	}
	if s.Workers == 0 {
		s.Workers = 4
	}
	if s.Locks == nil {
		s.Locks = r.locks()
	}
	s.Brisk, s.Delivered = true, r.Deliver
	s.Parking = append([]core.ParkOption{noFallback}, s.Parking...)
	s.Handle = func(ctx context.Context, job fleet.Job) error {
		defer r.Begin(job)()
		return handle(ctx, job)
	}
	shutdown, err := r.system.Serve(s)
	expect.OK(r, err)
	stop = sync.OnceFunc(func() {
		shutdown()
		_ = s.Locks.Close()
	})
	r.Cleanup(stop)
	return stop
}

// retire stops the only server, and waits until Redis knows. A wake that Redis
// relayed to it before that would be lost, and not be repeated in a long grace.
func (r *rig) retire(stop func()) {
	r.Helper()
	stop()
	testserver.Eventually(r, "the server to unsubscribe", func() bool {
		return r.lockRedis.Do(r, "pubsub", "channels", "*:c:@*") == "[]"
	})
}

func (r *rig) enqueue(jobs ...fleet.Job) {
	r.Helper()
	expect.OK(r, r.system.Enqueue(r.Context(), jobs...))
}

// park enqueues jobs one at a time, which fixes their order in line.
func (r *rig) park(jobs ...fleet.Job) {
	r.Helper()
	for _, job := range jobs {
		r.enqueue(job)
		r.await(fleet.Parked, job)
	}
}

// parkAll fills an empty line much faster than park, but in no fixed order.
func (r *rig) parkAll(jobs ...fleet.Job) {
	r.Helper()
	r.enqueue(jobs...)
	r.awaitLine(jobs[0].Key, len(jobs))
	// Only the last few can still be on their way back to their queue.
	r.await(fleet.Parked, jobs[max(len(jobs)-20, 0):]...)
}

// awaitLine waits until n parked jobs have places in a lock's line.
func (r *rig) awaitLine(name string, n int) {
	r.Helper()
	locks := r.locks()
	testserver.Eventually(r, fmt.Sprint(n, " parked jobs in line for ", name), func() bool {
		time.Sleep(pollGap)
		return locktest.Inspect(r, locks, name).Parked == n
	})
}

func (r *rig) status(job fleet.Job) fleet.Status {
	r.Helper()
	status, err := r.system.Status(r.Context(), job.Name)
	expect.OK(r, err)
	return status
}

// await waits for each job to reach want, and returns the last one's status.
func (r *rig) await(want fleet.State, jobs ...fleet.Job) (status fleet.Status) {
	r.Helper()
	for _, job := range jobs {
		testserver.Eventually(r, job.Name+" to be "+string(want), func() bool {
			if status = r.status(job); status.State == want {
				return true
			}
			if status.State == fleet.Done || status.State == fleet.Dead {
				r.Fatalf("%s ended as %+v, want %s", job.Name, status, want)
			}
			time.Sleep(pollGap)
			return false
		})
	}
	return status
}

func (r *rig) awaitStart(job fleet.Job) {
	r.Helper()
	testserver.Eventually(r, job.Name+" to start", func() bool { return r.runs(job) > 0 })
}

// awaitSeen waits until each job has had a delivery, or was parked without one.
func (r *rig) awaitSeen(jobs ...fleet.Job) {
	r.Helper()
	for _, job := range jobs {
		testserver.Eventually(r, "a worker to see "+job.Name, func() bool {
			return r.Deliveries(job.Name) > 0 || r.status(job).State == fleet.Parked
		})
	}
}

func (r *rig) awaitDeliveries(n int, jobs ...fleet.Job) {
	r.Helper()
	for _, job := range jobs {
		testserver.Eventually(r, "deliveries of "+job.Name, func() bool { return r.Deliveries(job.Name) >= n })
	}
}

func (r *rig) runs(job fleet.Job) int {
	return len(slices.DeleteFunc(r.Started(), func(name string) bool { return name != job.Name }))
}

// ranOnce waits for the jobs to be done, each in one run with no attempt spent.
func (r *rig) ranOnce(jobs ...fleet.Job) {
	r.Helper()
	for _, job := range jobs {
		if status := r.await(fleet.Done, job); status.Spent != 0 || r.runs(job) != 1 {
			r.Errorf("%s ran %d times and ended as %+v", job.Name, r.runs(job), status)
		}
	}
}

// tookTurns is ranOnce, with no overlap on any key.
func (r *rig) tookTurns(jobs ...fleet.Job) {
	r.Helper()
	r.ranOnce(jobs...)
	for _, job := range jobs {
		if peak := r.Peak(job.Key); peak != 1 {
			r.Fatalf("%d jobs ran at once on %s", peak, job.Key)
		}
	}
}

func (r *rig) startedInOrder(jobs ...fleet.Job) {
	r.Helper()
	var want []string
	for _, job := range jobs {
		want = append(want, job.Name)
	}
	if got := r.Started(); !slices.Equal(got, want) {
		r.Errorf("jobs started as %v, want %v", got, want)
	}
}

// gate returns a handler whose jobs on key block until open is called.
func gate(key string) (handle func(context.Context, fleet.Job) error, open func()) {
	opened := make(chan struct{})
	return func(ctx context.Context, job fleet.Job) error {
		if job.Key == key {
			select {
			case <-opened:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return fleet.Work(ctx, job)
	}, func() { close(opened) }
}
