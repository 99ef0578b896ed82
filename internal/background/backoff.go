package background

import (
	"context"
	"time"
)

// Backoff spaces the tries of one piece of work. The pause is Min, and Growth times the time since
// the first try, up to Max. So with a Growth of 1 each pause is twice the last, and with a smaller
// one the work ends at most that share later than it could have.
type Backoff struct {
	Min, Max time.Duration
	Growth   float64
}

// Pause returns the pause that is due for work that was first tried at start.
func (b Backoff) Pause(start time.Time) time.Duration {
	return min(b.Min+time.Duration(b.Growth*float64(time.Since(start))), b.Max)
}

// Tries yields at once, and again after each pause, until ctx ends.
func (b Backoff) Tries(ctx context.Context) func(yield func() bool) {
	return func(yield func() bool) {
		for start := time.Now(); yield() && Sleep(ctx, b.Pause(start)); {
			continue
		}
	}
}
