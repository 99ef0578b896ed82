package core

import (
	"context"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Pause grants the lock name to nobody for d, in place of any earlier pause. Zero lifts a
// pause. Holders go on, waiters keep their order, and a rate's state stays as it is.
func (c *Client) Pause(ctx context.Context, name string, d time.Duration) error {
	if err := checkName(name); err != nil {
		return err
	}
	if d < 0 || d > maxDuration {
		return invalid("Pause(%v): a pause is from 0 to ten years", d)
	}
	_, err := c.session.Call(ctx, store.Pause{Lock: name, For: d})
	if err == nil {
		c.newTrace(ctx, &options{}).report(Event{Kind: EventPaused, Name: name, Pause: d})
	}
	return err
}

// PauseFor returns an error for a job's handler to return, as when a vendor has answered
// 429. The middleware then pauses the lock name for at least d, and puts the job back at its
// place in that line, at no cost in attempts. The lock must be one of the job's, and an
// empty name means its main one. Anywhere else the error is an ordinary failure.
func PauseFor(name string, d time.Duration) error {
	return &pauseError{name: name, length: min(max(d, time.Millisecond), maxDuration)}
}

type pauseError struct {
	name   string
	length time.Duration
}

func (e *pauseError) Error() string {
	return fmt.Sprintf("qlock: lock %q was not paused for %v: PauseFor works only in a job that runs under that lock", e.name, e.length)
}
