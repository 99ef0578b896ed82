package pacing

import (
	"maps"
	"sync"
	"time"
)

// backlogSpan is how long after a new job's delivery more are assumed to be waiting for a worker.
// It covers the gap between two fetches of a busy job system.
const backlogSpan = 300 * time.Millisecond

// Workers counts what a set of workers is doing. About half of them may wait for locks, so that the
// rest stay free for jobs that can run.
type Workers struct {
	count int

	mu      sync.Mutex
	waiting int
	hot     int                  // running jobs that have sleeping ones behind them
	lastNew time.Time            // when a job last came that had no place in line
	stalls  map[string]time.Time // until when no job waits for a lock
}

// NewWorkers returns count workers that are all idle.
func NewWorkers(count int) *Workers { return &Workers{count: count, stalls: map[string]time.Time{}} }

// slots is how many may wait.
func (w *Workers) slots() int { return w.count / 2 }

// StartWait reports whether one more job may wait, and counts it if so. A job that was woken ahead
// always may, since there was room for it then. [Pacer.Patience] keeps those from blocking the workers.
func (w *Workers) StartWait(wokenAhead bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !wokenAhead && w.full() {
		return false
	}
	w.waiting++
	return true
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

// NoteStall notes that a job has waited for a lock in vain. Those that were woken along with it
// would do the same, one after another, so for span the lock counts as stalled.
func (w *Workers) NoteStall(lock string, span time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(w.stalls, func(_ string, end time.Time) bool { return now.After(end) })
	w.stalls[lock] = now.Add(span)
}

// IsStalled reports whether no job should wait for a lock: see [Workers.NoteStall].
func (w *Workers) IsStalled(lock string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Now().Before(w.stalls[lock])
}

// spare is how many workers may wait beside those of the hot locks, if so many are kept free.
func (w *Workers) spare(kept int) int { return max(w.count-kept-max(w.hot, 1), 0) }

// full says that one more waiting job would be too many. A single hot lock keeps its
// slots, since with two workers it would otherwise have none.
func (w *Workers) full() bool { return w.waiting >= w.slots() || w.hot > 1 && w.waiting >= w.spare(1) }

// share is how many jobs a hot lock with so many holders may have awake ahead of their turns.
func (w *Workers) share(holders int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	hot, kept := max(w.hot, 1), 0
	if hot > holders || time.Since(w.lastNew) < backlogSpan {
		kept = 1 // for the jobs of other locks, or new ones
	}
	// The holders pool their parts, since each alone is often less than one worker.
	return holders * min(w.slots(), w.spare(kept)) / hot
}
