package jobs

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const (
	defaultLiveness = 10 * time.Second
	defaultGrace    = 2 * time.Second
	// slack covers starting a process on a busy machine.
	slack = 4 * time.Second

	journal = "journal"
)

// workerProcess serves jobs with default options until it is killed. It writes
// each job's start and end to a list in Redis, which orders them across processes.
func workerProcess(args []string) error {
	backend, addr, lockAddr := fleet.Backend(args[0]), args[1], args[2]
	system, err := backend.Open(context.Background(), addr)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(&redis.Options{Addr: lockAddr})
	open := func() (*core.Client, error) { return core.New(rdb) }
	if db := (sqltest.Database{Kind: sqltest.Kind(args[3]), Addr: args[4]}); db.Kind != "" {
		store, _, err := db.Open()
		if err != nil {
			return err
		}
		open = func() (*core.Client, error) { return core.Open(store) }
	}
	locks, err := open()
	if err != nil {
		return err
	}
	policy, err := strconv.Atoi(args[5])
	if err != nil {
		return err
	}
	_, err = system.Serve(fleet.Server{
		Workers: 4, Policy: core.Policy(policy), Locks: locks, Delivered: func(fleet.Job) {}, Also: transferLocks,
		Handle: func(ctx context.Context, job fleet.Job) error {
			rdb.RPush(ctx, journal, "start "+job.Name)
			defer rdb.RPush(ctx, journal, "end "+job.Name)
			if job.Work < 0 { // until the test says so
				return rdb.BLPop(ctx, 0, "finish "+job.Name).Err()
			}
			return fleet.Work(ctx, job)
		},
	})
	if err != nil {
		return err
	}
	fmt.Println("serving")
	select {}
}

// cluster is a rig whose servers are processes.
type cluster struct {
	*rig
	rdb *redis.Client
}

func eachCluster(t *testing.T, scenario func(cluster)) {
	each(t, servers, func(r *rig) { scenario(cluster{r, r.lockRedis.Client(r)}) })
}

func (c cluster) spawn() *testserver.Child { return c.spawnWith(core.PolicyWait) }

func (c cluster) spawnWith(policy core.Policy) *testserver.Child {
	child := testserver.StartChild(c, "worker", string(c.backend), c.addr, c.lockRedis.Addr, string(c.lockDB.Kind), c.lockDB.Addr, strconv.Itoa(int(policy)))
	child.Line(c)
	return child
}

func (c cluster) entries() []string {
	entries, err := c.rdb.LRange(c.Context(), journal, 0, -1).Result()
	expect.OK(c, err)
	return entries
}

func (c cluster) awaitEntry(entry string) {
	c.Helper()
	testserver.Eventually(c, entry, func() bool { return slices.Contains(c.entries(), entry) })
}

// occupy enqueues a job named "first" on key "a", which runs until told to finish.
func (c cluster) occupy() fleet.Job {
	first := fleet.Job{Name: "first", Key: "a", Work: -1, Retries: 2}
	c.enqueue(first)
	c.awaitEntry("start first")
	return first
}

func TestOneKeyTakesTurnsAcrossProcessesWhileAnotherOverlaps(t *testing.T) {
	eachCluster(t, func(c cluster) {
		c.spawn()
		c.spawn()
		c.occupy()
		second, other := fleet.Job{Name: "second", Key: "a", Retries: 2}, fleet.Job{Name: "other", Key: "b"}
		c.park(second)
		c.enqueue(other)
		c.await(fleet.Done, other)
		expect.OK(c, c.rdb.RPush(c.Context(), "finish first", "").Err())
		c.await(fleet.Done, second)
		want := []string{"start first", "start other", "end other", "end first", "start second", "end second"}
		if got := c.entries(); !slices.Equal(got, want) {
			c.Errorf("journal = %q, want %q", got, want)
		}
	})
}

func TestKilledWorkersLockPassesOnWithinALivenessTimeout(t *testing.T) {
	eachCluster(t, func(c cluster) {
		victim := c.spawn()
		c.occupy()
		c.spawn()
		victim.Kill()
		killed := time.Now()
		c.enqueue(fleet.Job{Name: "second", Key: "a", Retries: 2})
		c.awaitEntry("start second")
		if waited := time.Since(killed); waited > defaultLiveness+slack {
			c.Errorf("the next job started %v after the kill", waited)
		}
	})
}

func TestParkedJobsMoveAgainAfterEveryWorkerIsKilled(t *testing.T) {
	eachCluster(t, func(c cluster) {
		victims := []*testserver.Child{c.spawn(), c.spawn()}
		first := c.occupy()
		jobs := fleet.Series("a", 10, work)
		c.enqueue(jobs...)
		c.await(fleet.Parked, jobs...)
		for _, victim := range victims {
			victim.Kill()
		}
		killed := time.Now()
		c.spawn()
		testserver.Eventually(c, "a parked job to start", func() bool { return len(c.entries()) > 1 })
		if waited := time.Since(killed); waited > defaultLiveness+defaultGrace+slack {
			c.Errorf("the line moved %v after the kill", waited)
		}

		for _, job := range jobs {
			if status := c.await(fleet.Done, job); status.Spent != 0 {
				c.Errorf("%s ended as %+v", job.Name, status)
			}
		}
		entries := c.entries()[1:]
		if len(entries) != 2*len(jobs) {
			c.Fatalf("journal = %q, want one run of each job", entries)
		}
		for pair := range slices.Chunk(entries, 2) {
			if pair[0][len("start"):] != pair[1][len("end"):] {
				c.Fatalf("jobs overlapped: %q", entries)
			}
		}
		// The job system keeps the killed job, for its own recovery to retry.
		c.await(fleet.Running, first)
	})
}
