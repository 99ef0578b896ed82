package faults

import (
	"math"
	"slices"
	"syscall"
	"time"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// fault breaks something, and returns once it is fixed.
type fault struct {
	name   string
	inject func(*run)
}

// outage is long enough for leases to expire.
const outage = liveness * 5 / 4

var clientFaults = []fault{
	{"latency", poison(liveness/2, delay(requests, 30), delay(replies, 30))},
	{"late requests", poison(liveness*3/4, delay(requests, 700))},
	{"lost replies", func(r *run) {
		for range 8 {
			poison(40*time.Millisecond, swallow(replies))(r)
			time.Sleep(40 * time.Millisecond)
		}
	}},
	{"resets", poison(liveness/5, reset(replies))},
	{"black hole for requests", poison(outage, swallow(requests))},
	{"black hole for replies", poison(outage, swallow(replies))},
	{"black hole both ways", poison(outage, swallow(requests), swallow(replies))},
	{"SIGSTOP", func(r *run) {
		child := r.anyWorker().child
		child.Signal(syscall.SIGSTOP)
		time.Sleep(outage)
		child.Signal(syscall.SIGCONT)
	}},
	{"SIGKILL", func(r *run) {
		victim := r.workers[1+r.IntN(len(r.workers)-1)] // the first lives on, to show any growth
		victim.child.Kill()
		r.ledger.update(func() { r.ledger.killed = append(r.ledger.killed, victim.riverClient) })
		r.start(victim)
	}},
}

func poison(d time.Duration, toxics ...toxic) func(*run) {
	return func(r *run) {
		network := r.anyWorker().network
		network.poison(r.t, toxics...)
		time.Sleep(d)
		network.heal(r.t)
	}
}

// losing runs breakAndFix, during which Redis may forget writes to the locks it touches. One
// worker is cut off from just before, so that its holders are not told, and go on for as
// long as their leases allow.
func (r *run) losing(touches func(lock string) bool, breakAndFix func()) {
	heal := r.cutOffAHolder()
	defer heal()
	// The released workers do not wait after a loss.
	r.noteLoss(loss{touches: touches, mayOverlap: r.hasOldWorkers}, breakAndFix)
}

// lagging is losing for a failover. The replica misses the last writes of its primary.
func (r *run) lagging(touches func(lock string) bool, primary, replica *testserver.Redis, failover func()) {
	r.awaitProgress()
	replica.Do(r.t, "config", "set", "masterauth", "wrong") // which keeps it from linking up again
	defer replica.Do(r.t, "config", "set", "masterauth", "")
	r.noteLoss(loss{touches: touches, mayOverlap: r.hasOldWorkers}, func() {
		primary.Do(r.t, "client", "kill", "type", "replica")
		time.Sleep(liveness) // by when all that it knows of has expired
		r.losing(touches, failover)
	})
}

// cutOffAHolder cuts off the worker that holds the most of the clinging callers' locks. The
// function that it returns ends that, once those leases have expired.
func (r *run) cutOffAHolder() (heal func()) {
	r.awaitProgress()
	held := map[int]int{} // by process id
	for _, lock := range tenureLocks() {
		if info, _ := r.locks.Inspect(r.t.Context(), lock); info.Holder != nil {
			held[info.Holder.Client.PID]++
		}
	}
	victim := slices.MaxFunc(r.workers, func(a, b *post) int { return held[a.child.PID()] - held[b.child.PID()] })
	victim.network.poison(r.t, swallow(requests), swallow(replies))
	expired := time.Now().Add(outage)
	return func() {
		time.Sleep(time.Until(expired))
		victim.network.heal(r.t)
	}
}

// overlapping is for a loss of data that no design can keep from causing overlaps.
func (r *run) overlapping(breakAndFix func()) {
	r.noteLoss(loss{touches: everyLock, mayOverlap: true}, breakAndFix)
}

func (r *run) noteLoss(l loss, breakAndFix func()) {
	l.from = now()
	r.ledger.update(func() { r.ledger.lostUpTo = math.MaxInt64 })
	breakAndFix()
	r.ledger.update(func() { r.ledger.lostUpTo = now().add(liveness) })
	l.to = now()
	r.losses = append(r.losses, l)
}

func everyLock(string) bool { return true }

// topology is a set of running servers, and the faults that they can have.
type topology struct {
	endpoint endpoint
	servers  []*testserver.Redis
	faults   []fault
}

// addrs are those of all the servers that hold locks.
func (top topology) addrs() (addrs []string) {
	if top.endpoint.Postgres != "" {
		return top.endpoint.Addrs
	}
	for _, server := range top.servers {
		addrs = append(addrs, server.Addr)
	}
	return addrs
}
