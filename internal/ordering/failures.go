package ordering

import (
	"sync"
	"time"
)

// failures tells a job system that keeps failing from one that failed once, as
// it may while a process starts or stops.
type failures struct {
	mu              sync.Mutex
	first, reported time.Time
}

// persist notes the outcome of a step, and reports whether it is time to log it.
// A success in between proves nothing, since only one kind of call may be failing.
func (f *failures) persist(err error) bool {
	if err == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.first) > time.Minute {
		f.first = time.Now()
	}
	if time.Since(f.first) < time.Second || time.Since(f.reported) < time.Minute {
		return false
	}
	f.reported = time.Now()
	return true
}
