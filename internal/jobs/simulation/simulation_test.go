package simulation

import (
	"os"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/queuedlock/qlock/internal/store/memstore"
)

// world is one run. The system's mutex guards it.
type world struct {
	scenario
	*system
	t       *testing.T
	dice    *dice
	store   *memstore.Backend
	running sync.WaitGroup

	runs     []*run
	starts   map[*lock][]time.Time
	lastMove time.Time
	// lookAheadResumes is when the turn at it expires that a killed process has left.
	lookAheadResumes time.Time
}

func TestJobsKeepTheGuarantees(t *testing.T) {
	if setting := os.Getenv("QLOCK_SEED"); setting != "" {
		seed, err := strconv.ParseUint(setting, 10, 64)
		if err != nil {
			t.Fatal(err)
		}
		simulate(t, seed, 1)
		return
	}
	seeds := 300
	if os.Getenv("QLOCK_SOAK") != "" { // some planted bugs show only in one seed of hundreds
		seeds *= 10
	}
	simulate(t, 0, seeds)
}

func TestSoakOfManySeeds(t *testing.T) {
	skipUnlessSoaking(t)
	simulate(t, uint64(time.Now().UnixNano()), 20_000)
}

func skipUnlessSoaking(t *testing.T) {
	if os.Getenv("QLOCK_SOAK") == "" {
		t.Skip("set QLOCK_SOAK, or run make soak")
	}
}

// simulate runs n seeds, and stops at the first that fails. synctest also fails a run that leaves a
// goroutine behind.
func simulate(t *testing.T, first uint64, n int) {
	for i := range uint64(n) {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Logf("QLOCK_SEED=%d", first+i)
				}
			}()
			w := &world{
				scenario: newScenario(first + i), system: newSystem(), t: t, dice: newDice(first+i, 1),
				store: memstore.New(nil), starts: map[*lock][]time.Time{}, lastMove: time.Now(),
			}
			w.play()
		})
	}
}

func (w *world) play() {
	var faults sync.WaitGroup
	at := func(d time.Duration, f func()) { faults.Go(func() { time.Sleep(d); f() }) }
	for _, t := range w.tasks {
		at(t.enqueued, func() { w.locked(func() { w.enqueue(t) }) })
	}
	for _, start := range w.pauses {
		at(start, func() { w.locked(func() { w.paused = pick(w.dice, queues...) }) })
		at(start+w.dice.upTo(10*time.Second)+1, func() { w.locked(func() { w.paused = ""; w.announce() }) })
	}
	processes := make(chan *process, w.processes)
	for range w.processes {
		processes <- w.startProcess()
	}
	for _, moment := range w.kills {
		at(moment, func() {
			(<-processes).kill()
			time.Sleep(w.dice.upTo(3 * time.Second))
			processes <- w.startProcess()
		})
	}

	for w.checkProgress() {
		time.Sleep(100 * time.Millisecond)
	}
	faults.Wait()
	if !w.t.Failed() {
		w.locked(w.checkOutcomes)
	}
	for range w.processes {
		(<-processes).kill()
	}
	w.running.Wait()
	time.Sleep(30 * time.Second) // for what the clients still retry
}
