package faults

import (
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const (
	orderTick = 25 * time.Millisecond
	// orderBacklog is how many jobs the test keeps unfinished.
	orderBacklog = 40
)

func TestOrderHoldsUnderEveryFault(t *testing.T) { orderSuite(t, 10*time.Second, "asynq", "river") }

// On a cluster a task takes its place in several steps, and a producer can die between them.
func TestSoakOfOrderedJobs(t *testing.T) {
	length := soakLength(t) / 10
	t.Run("single", func(t *testing.T) { orderSuite(t, length*2/3, "asynq", "river") })
	t.Run("cluster", func(t *testing.T) { orderSuite(t, length/3, "asynq on a cluster") })
}

// orderSuite runs the systems side by side. Each goes on for longer if it has not
// yet had every fault.
func orderSuite(t *testing.T, length time.Duration, systems ...string) {
	seed := chooseSeed(t)
	for _, system := range systems {
		t.Run(system, func(t *testing.T) {
			t.Parallel()
			r := newOrderRun(t, system, seed)
			r.play(length)
			r.drain()
			r.check()
		})
	}
}

// orderRun is the producers' and workers' time on one job system.
type orderRun struct {
	*rand.Rand            // for faults
	jobs       *rand.Rand // a source of its own, so that timing does not change the jobs
	t          *testing.T
	system     fleet.Exposed
	setup      orderSetup
	locks      *testserver.Redis
	steady     *redis.Client
	deck       []happening
	history    *orderHistory
	fed, kills int

	producers, workers []*orderChild
}

func newOrderRun(t *testing.T, system string, seed uint64) *orderRun {
	r := &orderRun{
		Rand: rand.New(rand.NewPCG(seed, 0)), jobs: rand.New(rand.NewPCG(seed, 1)),
		t: t, locks: testserver.StartRedis(t), deck: slices.Clone(orderFaults), history: newOrderHistory(),
	}
	if system == "asynq on a cluster" { // one node is enough for Redis to keep slots apart
		r.steady = testserver.StartCluster(t, 1, false).Shards[0].Primary.Client(t)
	} else {
		r.steady = testserver.StartRedis(t).Client(t)
	}
	r.setup = orderSetup{Locks: r.locks.Addr, Steady: r.steady.Options().Addr}
	if system == "river" {
		rows, url := fleet.River.Start(t)
		r.system, r.setup.Postgres = rows.(fleet.Exposed), url
		locks := locktest.Client(t, r.locks.Client(t))
		_, err := r.system.Ordered(t.Context(), fleet.Server{Locks: locks}) // makes the indexes
		expect.OK(t, errors.Join(err, locks.Close()))                       // only the children may wake jobs
	} else {
		r.system, r.deck = fleet.OnRedis(r.steady, r.steady), append(r.deck, killAfterRevoke)
		expect.OK(t, r.system.Enqueue(t.Context(), fleet.Job{Name: taken, Queue: taken}))
	}
	for range 2 {
		r.workers, r.producers = append(r.workers, r.start(false)), append(r.producers, r.start(true))
	}
	return r
}

// nextLock gives a quarter of the jobs to two lasting names, and the rest to names
// that soon get no more. A new job can restart a sequence that a fault has stalled,
// so only those show that the middleware does it unprompted.
func (r *orderRun) nextLock() string {
	if r.fed++; r.jobs.IntN(4) == 0 {
		return "lasting:" + strconv.Itoa(r.jobs.IntN(2))
	}
	return "brief:" + strconv.Itoa(r.fed/12+r.jobs.IntN(2))
}

// nextJob gives a fifth of the jobs PolicyLatest. Those may do the work of others, so none fails
// for good.
func (r *orderRun) nextJob() orderedJob {
	plans := append([]plan{givesUp, failsOnce, failsOutside, snoozesOnce, rollsBack}, make([]plan, 15)...)
	j := orderedJob{
		Lock: r.nextLock(), Queue: orderQueues[r.jobs.IntN(len(orderQueues))],
		Plan: plans[r.jobs.IntN(len(plans))], Bare: r.jobs.IntN(6) == 0, OneTry: r.jobs.IntN(4) == 0,
	}
	if r.jobs.IntN(5) == 0 && j.Plan != givesUp {
		j.Lock, j.Latest, j.OneTry = "latest:"+j.Lock, true, false
	}
	return j
}

// feed tops the backlog up.
func (r *orderRun) feed() {
	ctx := r.t.Context()
	for range orderBacklog - r.system.Backlog(r.t, orderQueues, false) - int(r.steady.LLen(ctx, toEnqueue).Val()) {
		text, err := json.Marshal(r.history.add(r.nextJob()))
		expect.OK(r.t, err)
		expect.OK(r.t, r.steady.RPush(ctx, toEnqueue, text).Err())
	}
}

// play deals rounds of faults for the given time, and then on until each has happened.
func (r *orderRun) play(length time.Duration) {
	start := time.Now()
	var hand []happening
	for next := start.Add(faultEvery); time.Since(start) < length || len(r.missing()) > 0; time.Sleep(orderTick) {
		if time.Since(start) > length+2*recovery {
			r.t.Errorf("coverage: these never happened: %q", r.missing())
			return
		}
		r.revive()
		r.feed()
		if time.Now().Before(next) {
			continue
		}
		if len(hand) == 0 {
			hand = slices.Clone(r.deck)
			r.Shuffle(len(hand), func(a, b int) { hand[a], hand[b] = hand[b], hand[a] })
		}
		r.inject(hand[0])
		hand, next = hand[1:], time.Now().Add(time.Duration(r.Int64N(int64(2*faultEvery))))
	}
}

// drain waits for every job to end, and stops the children, which check their own
// goroutines. The order's fallback delay is a day, so a lost wake shows as a stall.
func (r *orderRun) drain() {
	for _, fault := range r.deck {
		expect.OK(r.t, r.steady.Del(r.t.Context(), trapKey(fault)).Err())
	}
	r.stop(r.producers)
	r.producers = nil
	r.finishJobs(false)
	// What is left holds up no name. A job whose success is on record must now end unrun.
	r.system.Rescue(r.t, fleet.Orphans{})
	r.workers = []*orderChild{r.start(false)}
	r.finishJobs(true)
}

func (r *orderRun) finishJobs(all bool) {
	defer r.stop(r.workers)
	for least, since := math.MaxInt, time.Now(); ; time.Sleep(orderTick) {
		r.revive()
		backlog, leftovers := r.system.Backlog(r.t, orderQueues, all), r.system.Leftovers(r.t)
		if backlog == 0 && len(leftovers) == 0 {
			return
		}
		if backlog < least {
			least, since = backlog, time.Now()
		}
		if time.Since(since) > recovery {
			r.t.Errorf("stall: %d jobs are unfinished after %v, and the sequences have %q", backlog, recovery, leftovers)
			return
		}
	}
}

func (r *orderRun) check() {
	for _, key := range r.system.Crashed(r.t) {
		r.history.record(orderEvent{What: jobCrashed, Key: key})
	}
	violations, pairs := judgeOrder(r.history.lives())
	for _, violation := range violations[:min(len(violations), 3)] {
		r.t.Error(violation)
	}
	stall, when, name := longestStall(r.history.lives(), r.history.rescues, r.history.unserved)
	if stall > liveness+5*time.Second {
		r.t.Errorf("stall: %s stood still for %v from %v:%s", name, stall, when.from, r.history.during(name, when))
	}
	counts := r.history.counts()
	r.t.Logf("%d jobs, %d kills, %d ordered pairs, %d violations, longest stall %v: %v",
		counts[enqueueBegan], r.kills, pairs, len(violations), stall.Round(time.Millisecond), counts)
	if pairs == 0 {
		r.t.Error("coverage: no two jobs had an order to keep")
	}
}
