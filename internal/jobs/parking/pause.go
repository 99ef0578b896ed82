package parking

import (
	"fmt"
	"time"
)

// PauseError is a handler's wish to pause one of its job's locks.
type PauseError struct {
	// Name is the lock's. It is empty for the job's main lock.
	Name string
	// For is how long the pause lasts at least.
	For time.Duration
}

// Error implements error. The text shows only if no middleware has taken the error up.
func (e *PauseError) Error() string {
	return fmt.Sprintf("qlock: lock %q was not paused for %v: PauseFor works only in a job that runs under that lock", e.Name, e.For)
}
