package parking

import (
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// backlogSpan is how long after a new job's delivery more are assumed to be
// waiting for a worker.
const backlogSpan = 300 * time.Millisecond

// Slots counts the jobs that wait for locks in their workers. There are about half
// as many slots as workers, so that the rest stay free for jobs that can run.
type Slots struct {
	mu      sync.Mutex
	total   int
	taken   int
	hot     int       // running jobs that have parked ones behind them
	lastNew time.Time // when a job last came that had no place in line
}

func (s *Slots) resize(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total = n
}

// Take takes a slot if one is free, or in any case with force.
func (s *Slots) Take(force bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !force && s.full() {
		return false
	}
	s.taken++
	return true
}

// spare is how many workers may wait, beside those of the hot locks and one for the
// backlog. Without that one the backlog would starve, and would not even show, since
// none of its jobs would come.
func (s *Slots) spare() int { return max(2*s.total-1-max(s.hot, 1), 0) }

// full says that one more waiting job would be too many. A lone hot lock keeps its
// slots, since with two workers it would otherwise have none.
func (s *Slots) full() bool { return s.taken >= s.total || s.hot > 1 && s.taken >= s.spare() }

// Free undoes a Take.
func (s *Slots) Free() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.taken--
}

// AddHot changes the count of running jobs that have sleeping ones behind them.
func (s *Slots) AddHot(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hot += n
}

func (s *Slots) noteNewJob() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastNew = time.Now()
}

// WakeAhead says how many jobs should be awake behind a lock whose turns come
// every pace: enough to cover the lead, within this lock's share of the slots.
func (s *Slots) WakeAhead(lead, pace time.Duration) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	hot := max(s.hot, 1)
	// Rounded up, since some of those awake are still on their way to a worker.
	share := (s.total + hot - 1) / hot
	switch {
	case s.taken >= s.total || time.Since(s.lastNew) < backlogSpan:
		share = min(share, s.spare()/hot) // a busy job system delivers at once, and needs no lead
	case s.full():
		share = 0
	}
	return int(min(lead/max(pace, time.Microsecond), time.Duration(share), store.Batch))
}
