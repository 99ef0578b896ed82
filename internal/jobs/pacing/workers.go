package pacing

import (
	"sync"
	"time"
)

// backlogSpan is how long after a new job's delivery more are assumed to be waiting for a worker.
// It covers the gap between two fetches of a busy job system.
const backlogSpan = 300 * time.Millisecond

// Workers counts what a set of workers is doing. About half of them may wait for locks, so that the
// rest stay free for jobs that can run.
type Workers struct {
	slots int // how many may wait

	mu      sync.Mutex
	waiting int
	crowded time.Time // when waiting last rose to all the workers but one
	hot     int       // running jobs that have sleeping ones behind them
	lastNew time.Time // when a job last came that had no place in line
}

// NewWorkers returns twice as many workers as may wait.
func NewWorkers(slots int) *Workers { return &Workers{slots: slots} }

// StartWait reports whether one more job may wait, and counts it if so. A job that was woken ahead
// always may, since there was room for it then. [Pacer.LimitStay] keeps those from blocking the workers.
func (w *Workers) StartWait(wokenAhead bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !wokenAhead && w.full() {
		return false
	}
	if w.waiting++; w.waiting == w.allButOne() {
		w.crowded = time.Now()
	}
	return true
}

func (w *Workers) allButOne() int { return 2*w.slots - 1 }

// stalled reports whether jobs wait in all the workers and, if so, since when none but the last has moved on.
func (w *Workers) stalled() (since time.Time, ok bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.crowded, w.waiting > w.allButOne()
}

// EndWait undoes a StartWait.
func (w *Workers) EndWait() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting--
}

// AddHot changes the count of running jobs that have sleeping ones behind them.
func (w *Workers) AddHot(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hot += n
}

// NoteNewJob notes the delivery of a job that had no place in line.
func (w *Workers) NoteNewJob() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastNew = time.Now()
}

// spare is how many workers may wait beside those of the hot locks. A job may not wait in the last
// free worker, so that new jobs can still start.
func (w *Workers) spare() int { return max(w.allButOne()-max(w.hot, 1), 0) }

// full says that one more waiting job would be too many. A single hot lock keeps its
// slots, since with two workers it would otherwise have none.
func (w *Workers) full() bool { return w.waiting >= w.slots || w.hot > 1 && w.waiting >= w.spare() }

// share is how many jobs a hot lock with so many holders may have awake.
func (w *Workers) share(holders int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	hot := max(w.hot, 1)
	// Rounded up, since some of those awake are still on their way to a worker.
	share := holders * ((w.slots + hot - 1) / hot)
	switch {
	case w.waiting >= w.slots || time.Since(w.lastNew) < backlogSpan:
		// A busy job system delivers at once, and needs no lead. So this is rounded down, but for the
		// whole lock, since each holder's part alone is often less than one worker.
		return min(share, holders*w.spare()/hot)
	case w.full():
		return 0
	default:
		return share
	}
}
