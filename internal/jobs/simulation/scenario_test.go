package simulation

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core"
)

// dice is a source of chance that goroutines can share.
type dice struct {
	mu   sync.Mutex
	rand *rand.Rand
}

func newDice(seed, stream uint64) *dice { return &dice{rand: rand.New(rand.NewPCG(seed, stream))} }

func (d *dice) below(n int) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.rand.IntN(n)
}

func (d *dice) percent(p int) bool { return d.below(100) < p }

func (d *dice) upTo(most time.Duration) time.Duration { return time.Duration(d.below(int(most) + 1)) }

func pick[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }

// lock is a name, and the terms on which all its jobs ask for it.
type lock struct {
	name   string
	policy core.Policy
	limit  int
	rate   int     // grants a second, or 0 for any number
	also   []*lock // the further locks of its jobs
}

func (l *lock) options() []core.Option {
	opts := []core.Option{core.WithLimit(l.limit)}
	if l.rate > 0 {
		opts = append(opts, core.WithRate(l.rate, time.Second))
	}
	for _, further := range l.also {
		opts = append(opts, core.WithAlso(further.name, further.options()...))
	}
	return opts
}

// task is what a producer enqueues.
type task struct {
	id, queue string
	lock      *lock
	priority  int
	enqueued  time.Duration // after the start
	delay     time.Duration // until it is due
	work      time.Duration
	attempts  int
}

func (t task) options() []core.Option { return append(t.lock.options(), core.WithPriority(t.priority)) }

// scenario is all that a seed decides before the run.
type scenario struct {
	processes, workers int
	tasks              []task
	// outcomeLag is how long the job system may take to store an outcome. With one it is like River,
	// whose hooks give a verdict first. Without, it is like asynq.
	outcomeLag time.Duration
	// These are chances in percent.
	failures, outerFailures, lostWakes, lostNotifications int
	// kills and pauses are times after the start.
	kills, pauses []time.Duration
}

const (
	burstSize = 120
	latecomer = "latecomer"
)

var queues = []string{"default", "other"}

func newScenario(seed uint64) scenario {
	d := newDice(seed, 0)
	s := scenario{
		processes: 1 + d.below(3), workers: pick(d, 1, 2, 4, 10), outcomeLag: pick(d, 0, 250*time.Millisecond),
		failures: pick(d, 0, 20), outerFailures: pick(d, 0, 0, 10),
		lostWakes: pick(d, 0, 0, 30), lostNotifications: pick(d, 0, 0, 30),
	}
	// One sorts before the main names and one after, since a job takes its locks in name order.
	vendors := []*lock{{name: "bank", limit: 1 + d.below(3)}, {name: "vendor", limit: 1 + d.below(3), rate: pick(d, 0, 10)}}
	locks := make([]*lock, 1+d.below(4))
	for i := range locks {
		locks[i] = newLock(d, fmt.Sprint("name:", i), vendors)
	}
	span := pick(d, 0, time.Second, 5*time.Second)
	for i := range 5 + d.below(30) {
		t := task{
			id: fmt.Sprint(i), queue: pick(d, queues[0], queues[0], queues[1]), lock: pick(d, locks...),
			priority: pick(d, 0, 0, 0, 5), enqueued: d.upTo(span), attempts: pick(d, 1, 3, 3),
			work: d.upTo(pick(d, 5*time.Millisecond, 50*time.Millisecond, 500*time.Millisecond)),
		}
		if d.percent(15) {
			t.delay = d.upTo(2 * time.Second)
		}
		s.tasks = append(s.tasks, t)
	}
	if d.percent(15) {
		s.addBurst(d, pick(d, locks...))
	}
	for range pick(d, 0, 0, 1, 3) {
		s.kills = append(s.kills, d.upTo(span+2*time.Second))
	}
	for range pick(d, 0, 0, 1) {
		s.pauses = append(s.pauses, d.upTo(span+time.Second))
	}
	return s
}

// addBurst adds many jobs for one lock, and soon after them one for a lock of its own. That needs the
// same further locks.
func (s *scenario) addBurst(d *dice, big *lock) {
	if big.policy != core.PolicyWait && big.policy != core.PolicyOrdered {
		return
	}
	t := task{queue: queues[0], lock: big, attempts: pick(d, 1, 3), work: 100 * time.Millisecond}
	for i := range burstSize {
		t.id, t.enqueued = fmt.Sprint("burst-", i), time.Duration(i)
		s.tasks = append(s.tasks, t)
	}
	t.id, t.enqueued, t.lock = latecomer, time.Second, &lock{name: "name:small", limit: 1, also: big.also}
	s.tasks = append(s.tasks, t)
}

func newLock(d *dice, name string, vendors []*lock) *lock {
	l := &lock{name: name, limit: 1, rate: pick(d, 0, 0, 0, 20), policy: pick(d,
		core.PolicyWait, core.PolicyWait, core.PolicyWait, core.PolicySkip, core.PolicyCoalesce,
		core.PolicyOrdered, core.PolicyOrdered, core.PolicyLatest, core.PolicyReplace)}
	if !l.policy.IsOrdered() {
		l.limit = pick(d, 1, 1, 2, 3)
	}
	for _, vendor := range vendors {
		if !l.policy.Skips() && d.percent(25) {
			l.also = append(l.also, vendor)
		}
	}
	return l
}
