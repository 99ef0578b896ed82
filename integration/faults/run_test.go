package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const (
	workers = 4
	// calm is how long the workers run before the first fault.
	calm = 2 * time.Second
	// recovery is how long after the last fault the locks may take to work again.
	// It is many times what they need, for the sake of busy machines.
	recovery = 15 * liveness
)

// run is the workers' time on one topology.
type run struct {
	*rand.Rand
	topology
	t      *testing.T
	steady *redis.Client
	// No network fault touches the test's own clients. It holds locks with the patient one.
	locks, patient *core.Client
	asynq, river   jobSystem
	riverURL       string
	ledger         *ledger
	deck           []fault
	spells         []spell
	workers        []*post
	losses         []loss
	tally          map[string]int // of faults, by name
	diary          []string       // when each fault was, for a failed run
	reading        sync.WaitGroup
	// hasOldWorkers says that some workers are built from the released commit.
	hasOldWorkers bool

	mu      sync.Mutex
	holds   map[string][]hold // by lock
	refused int
	// lastRefusal is by lock.
	lastRefusal map[string]string
	vitals      []vitals // of the first worker
}

// post is a place for a worker, which its successors take over.
type post struct {
	number      int
	binary      string // empty for this one
	riverClient string // the child's id in River
	network     network
	child       *testserver.Child
	working     chan struct{} // closed at the child's first report
}

func newRun(t *testing.T, random *rand.Rand, top topology, oldWorker string) *run {
	r := &run{
		Rand: random, topology: top, t: t, steady: testserver.StartRedis(t).Client(t),
		tally: map[string]int{}, holds: map[string][]hold{}, lastRefusal: map[string]string{}, ledger: newLedger(),
		deck: slices.Concat(clientFaults, operatorFaults, top.faults), hasOldWorkers: oldWorker != "",
	}
	rows, url := fleet.River.Start(t)
	r.river, r.riverURL = riverSystem(rows.(fleet.Exposed)), url
	r.asynq = asynqSystem(fleet.OnRedis(r.steady, r.steady))
	if len(top.servers) == 0 {
		r.deck = slices.DeleteFunc(r.deck, func(f fault) bool { return f.name == "denied commands" })
	}
	open := func(opts ...core.ClientOption) *core.Client {
		locks, closePool, err := r.endpoint.open(new(net.Dialer).DialContext, append(opts, core.WithLogger(zap.NewNop()), breaker)...)
		expect.OK(t, err)
		t.Cleanup(func() { _ = locks.Close(); closePool() })
		return locks
	}
	r.locks = open(core.WithLivenessTimeout(liveness))
	// Its timeout would lengthen the workers' quarantine, and so hide one that is too short.
	r.patient = open(core.WithLivenessTimeout(3*liveness), core.WithoutQuarantine())
	t.Cleanup(r.reading.Wait)
	for i := range workers {
		p := &post{number: i, network: newNetwork(t, top.addrs())}
		if i == 1 || i == 2 { // the first and the last have duties of their own
			p.binary = oldWorker
		}
		r.workers = append(r.workers, p)
		r.start(p)
	}
	return r
}

func (r *run) start(p *post) {
	p.riverClient = fmt.Sprint(p.number, "-", int64(now()))
	text, err := json.Marshal(orders{
		Worker: p.number, Seed: r.Uint64(), Redis: r.endpoint, Proxies: p.network.routes(), Steady: r.steady.Options().Addr,
		Postgres: r.riverURL, RiverClient: p.riverClient,
	})
	expect.OK(r.t, err)
	self, err := os.Executable()
	expect.OK(r.t, err)
	child := testserver.StartChildOf(r.t, cmp.Or(p.binary, self), "worker", string(text))
	working := make(chan struct{})
	p.child, p.working = child, working
	r.reading.Go(func() {
		heard := sync.OnceFunc(func() { close(working) })
		defer heard()
		readReports(child, func(rep report) {
			heard()
			r.record(p.number, rep)
		})
	})
}

func (r *run) stop(posts ...*post) {
	for _, p := range posts {
		testserver.Receive(r.t, p.working) // before that it cannot catch the signal
		p.child.Signal(syscall.SIGTERM)
	}
	for _, p := range posts {
		if err := p.child.Wait(r.t); err != nil {
			r.t.Errorf("worker %d: %v", p.number, err)
		}
	}
}

func (r *run) restart(p *post) {
	r.stop(p)
	r.start(p)
}

func (r *run) anyWorker() *post { return r.workers[r.IntN(len(r.workers))] }

func (r *run) record(worker int, rep report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case rep.Hold != nil:
		r.holds[rep.Hold.Lock] = append(r.holds[rep.Hold.Lock], *rep.Hold)
	case rep.PutBack != nil:
		r.ledger.update(func() { r.ledger.putBack[rep.PutBack.Key] = *rep.PutBack })
	case rep.Refused != nil:
		r.refused, r.lastRefusal[rep.Refused.Lock] = r.refused+1, rep.Refused.Error
	case rep.Vitals != nil && worker == 0:
		r.vitals = append(r.vitals, *rep.Vitals)
	case rep.Violation != "":
		r.t.Errorf("%s (worker %d)", rep.Violation, worker)
	}
}

func (r *run) lockNames() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.holds))
}

// play runs every fault once, and goes on with further rounds while goOn says so.
// It returns when the first fault began.
func (r *run) play(goOn func() bool) (firstFault instant) {
	r.awaitProgress()
	random := rand.New(rand.NewPCG(r.Uint64(), 0))
	stopFeeding := r.meanwhile(r.feedJobs, func(ctx context.Context) { r.feedMerging(ctx, random) })
	defer stopFeeding()
	for _, lock := range []string{"job:0", "job:1", pausedLock} {
		defer r.meanwhile(func(ctx context.Context) {
			spells := r.watchIdling(ctx, lock)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.spells = append(r.spells, spells...)
		})()
	}
	time.Sleep(calm)
	r.within("hand-off: jobs take turns", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return len(r.holds["job:0"]) >= burst
	})

	firstFault = now()
	deck := r.deck
	for i := 0; i < len(deck) || goOn(); i++ {
		if i%len(deck) == 0 {
			r.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		f, start := deck[i%len(deck)], now()
		f.inject(r)
		r.tally[f.name]++
		r.diary = append(r.diary, start.String()+" to "+now().String()+": "+f.name)
		time.Sleep(liveness/20 + time.Duration(r.Int64N(int64(liveness/3))))
	}

	stopFeeding()
	r.awaitProgress()
	r.awaitJobs()
	return firstFault
}

// meanwhile runs tasks until stop is called, which waits for them.
func (r *run) meanwhile(tasks ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() { task(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// awaitProgress waits until every worker is granted every busy lock. Such a failure is hard to
// repeat, so a worker that is not prints its goroutines, unless it had already died.
func (r *run) awaitProgress() {
	since := now()
	var starved map[int][]string
	r.within("crashes heal: every worker gets every busy lock", func() bool {
		starved = r.starved(since)
		return len(starved) == 0
	})
	for worker, locks := range starved {
		child := r.workers[worker].child
		child.Signal(syscall.SIGQUIT)
		child.Signal(syscall.SIGCONT)
		r.t.Logf("worker %d did not get %v, and ended with: %v", worker, locks, child.Wait(r.t))
	}
	if len(starved) == 0 {
		return
	}
	for _, lock := range busyLocks {
		info, err := r.locks.Inspect(r.t.Context(), lock)
		r.t.Logf("%s is %+v (%v)", lock, info, err)
	}
	r.t.FailNow()
}

// logRefusals tells a store that was too slow for the workers' breakers from a lock that stood still.
func (r *run) logRefusals() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, lock := range busyLocks {
		r.t.Logf("%s was held %d times, and last refused with: %s", lock, len(r.holds[lock]), r.lastRefusal[lock])
	}
}

// starved returns, by worker, the busy locks that it has not held since then.
func (r *run) starved(since instant) map[int][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	starved := map[int][]string{}
	for _, lock := range busyLocks {
		served := map[int]bool{}
		for _, h := range slices.Backward(r.holds[lock]) {
			if h.Ended < since {
				break
			}
			served[h.Worker] = true
		}
		for worker := range workers {
			if !served[worker] {
				starved[worker] = append(starved[worker], lock)
			}
		}
	}
	return starved
}

func (r *run) within(what string, cond func() bool) {
	for start := time.Now(); !cond(); time.Sleep(50 * time.Millisecond) {
		if time.Since(start) > recovery {
			r.t.Errorf("%s: not within %v", what, recovery)
			return
		}
	}
}

// finish stops the workers, which check their own goroutines, and looks at what
// they leave in Redis.
func (r *run) finish() {
	t, locks := r.t, r.locks
	none := func(bad func(core.LockInfo) bool) func() bool {
		return func() bool {
			_, _ = locks.Sweep(t.Context(), "") // the keys of jobs' locks outlive a killed worker's requests by minutes
			for info, err := range locks.Locks(t.Context(), "") {
				if err != nil || bad(info) {
					return false
				}
			}
			return true
		}
	}
	r.within("nothing left behind: no job is parked", none(func(info core.LockInfo) bool { return info.Parked > 0 }))
	r.stop(r.workers...)
	r.reading.Wait()
	r.within("nothing left behind: no lock is in use", none(func(core.LockInfo) bool { return true }))
	for _, server := range r.servers {
		if keys := server.Info(t, "db0"); !allExpire(keys) {
			t.Errorf("nothing left behind: %s has a permanent key: %s", server.Addr, keys)
		}
	}
}

// allExpire reads a line of INFO's keyspace section.
func allExpire(line string) bool {
	var keys, expiring int
	_, _ = fmt.Sscanf(line, "keys=%d,expires=%d", &keys, &expiring) // an empty database has no line
	return keys == expiring
}
