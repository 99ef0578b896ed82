package faults

import (
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.RunRole(testserver.Roles{"worker": work, "order": runOrderProcess, "charges": serveCharges, "tenants": serveTenants})
	// The workers check their own goroutines. Here toxiproxy leaves some behind.
	goleak.VerifyTestMain(m,
		goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2/toxics.(*ToxicStub).Run"),
		goleak.IgnoreAnyFunction("github.com/Shopify/toxiproxy/v2.(*ToxicLink).read"))
}

func chooseSeed(t *testing.T) uint64 {
	seed := rand.Uint64()
	if setting := os.Getenv("QLOCK_SEED"); setting != "" {
		var err error
		seed, err = strconv.ParseUint(setting, 10, 64)
		expect.OK(t, err)
	}
	t.Logf("QLOCK_SEED=%d", seed)
	return seed
}

func TestTheGuaranteesHoldUnderEveryFault(t *testing.T) { suite(t, onRedis, 0, "") }

func TestTheGuaranteesHoldOnPostgreSQL(t *testing.T) { suite(t, postgresAlone, 0, "") }

type namedTopology struct {
	name  string
	start func(*testing.T) topology
}

var (
	onRedis       = []namedTopology{{"single", single}, {"evicting", evicting}, {"sentinel", sentinel}, {"cluster", cluster}}
	postgresAlone = []namedTopology{{"postgres", onPostgres}}
)

// A soak of at least fullSoak must make soakOperations.
const fullSoak, soakOperations = 10 * time.Minute, 1_000_000

func soakLength(t *testing.T) time.Duration {
	setting := os.Getenv("QLOCK_SOAK")
	if setting == "" {
		t.Skip("set QLOCK_SOAK to a duration, or run make soak")
	}
	length, err := time.ParseDuration(setting)
	expect.OK(t, err)
	return length
}

func TestSoak(t *testing.T) {
	length := soakLength(t)
	if sum := suite(t, onRedis, length, ""); length >= fullSoak && (sum.operations < soakOperations || sum.faults < 200) {
		t.Error("a full soak needs a million operations and 200 faults")
	}
}

func TestSoakOnPostgreSQL(t *testing.T) { suite(t, postgresAlone, soakLength(t)/5, "") }

// totals count a grant and its release as two operations, and a refusal as one.
type totals struct{ operations, holds, unseen, excused, faults int }

// suite shares length among the topologies. Each gets every fault at least once.
// Unless oldWorker is empty, half of the workers run that binary.
func suite(t *testing.T, topologies []namedTopology, length time.Duration, oldWorker string) (sum totals) {
	seed := chooseSeed(t)
	// A failover then goes from a server with the module to one without, and back.
	t.Setenv("QLOCK_MODULE", cmp.Or(os.Getenv("QLOCK_MODULE"), "mixed"))
	testserver.PostgresDatabase(t) // keeps one server running for all the topologies
	for i, top := range topologies {
		t.Run(top.name, func(t *testing.T) {
			r := newRun(t, rand.New(rand.NewPCG(seed, uint64(i))), top.start(t), oldWorker)
			defer func() {
				if t.Failed() {
					t.Log("the faults were:\n" + strings.Join(r.diary, "\n"))
					r.logRefusals()
				}
			}()
			firstFault := r.play(r.lasting(length, len(topologies)))
			r.checkModuleUse()
			r.finish()
			r.checkHistories(&sum)
			r.checkRate()
			r.checkHandOffs(firstFault)
			r.checkVitals()
			r.checkCoalescing()
			r.checkIdling()
			checkResource(t, r.steady)
			sum.faults += len(r.diary)
			t.Logf("faults: %v", r.tally)
		})
	}
	t.Logf("in all: %d operations and %d faults; of %d holds, %d fell within a pause and %d met a loss that may cause overlaps",
		sum.operations, sum.faults, sum.holds, sum.unseen, sum.excused)
	return sum
}

// lasting returns whether a run that is one of n should go on. On a slow machine a
// full soak takes up to half as long again, to make its share of the operations.
func (r *run) lasting(length time.Duration, n int) func() bool {
	start, share := time.Now(), length/time.Duration(n)
	return func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		operations := r.refused
		for _, holds := range r.holds {
			operations += 2 * len(holds)
		}
		short := length >= fullSoak && operations*n < soakOperations
		return time.Since(start) < share || short && time.Since(start) < share*3/2
	}
}

func (r *run) checkHistories(sum *totals) {
	sum.operations += r.refused
	for _, lock := range r.lockNames() {
		holds := r.holds[lock]
		v := judge(lock, holds, r.losses)
		for _, violation := range v.violations[:min(len(v.violations), 2)] {
			r.t.Error(violation)
		}
		if slices.Contains(busyLocks, lock) && v.unseen+v.excused == len(holds) {
			r.t.Errorf("none of the %d holds on %s could be judged", len(holds), lock)
		}
		sum.operations += 2 * len(holds)
		sum.holds += len(holds)
		sum.unseen += v.unseen
		sum.excused += v.excused
	}
}

// checkHandOffs looks at the calm before the first fault. Without its notification a
// waiter would learn of its turn from a renewal, and without its wake a job
// would be passed over after the grace.
func (r *run) checkHandOffs(firstFault instant) {
	// A busy machine slows every call, which the locks without a line measure.
	visits := []time.Duration{0}
	for lock, holds := range r.holds {
		for _, h := range holds {
			if family(lock) == "sparse" && h.Ended < firstFault {
				visits = append(visits, h.Ended.sub(h.Called))
			}
		}
	}
	visit := median(visits)
	for lock, limit := range map[string]time.Duration{"mutex:0": liveness/40 + 3*visit, "job:0": liveness*2/5 + 6*visit} {
		gap, known := usualGap(r.holds[lock], firstFault)
		if r.t.Logf("a turn on %s takes %v, and may take %v", lock, gap, limit); !known || gap > limit {
			r.t.Errorf("hand-off: turns on %s are slower than one in %v", lock, limit)
		}
	}
}

// checkVitals compares the first worker's last third of the run with its first.
func (r *run) checkVitals() {
	third := len(r.vitals) / 3
	usual := func(samples []vitals) vitals {
		var goroutines, heaps []int
		for _, v := range samples {
			goroutines, heaps = append(goroutines, v.Goroutines), append(heaps, v.HeapBytes)
		}
		return vitals{median(goroutines), median(heaps)}
	}
	early, late := usual(r.vitals[:third]), usual(r.vitals[len(r.vitals)-third:])
	r.t.Logf("the first worker went from %+v to %+v", early, late)
	if late.Goroutines > early.Goroutines+25 || late.HeapBytes > early.HeapBytes*5/4+2<<20 {
		r.t.Error("growth: the worker's goroutines or memory are not flat")
	}
}

// checkModuleUse has the workers, which are still at work, find the module on every primary that has it.
func (r *run) checkModuleUse() {
	for _, server := range r.servers {
		if strings.Contains(server.Do(r.t, "info", "modules"), "qlock") && server.Info(r.t, "role") == "master" {
			r.within("module: "+server.Addr+" gets its calls", func() bool { return server.ModuleCalls(r.t) > 2*workers })
		}
	}
}
