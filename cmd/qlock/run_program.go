package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/queuedlock/qlock/cmd/qlock/internal/proc"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/session"
)

// killTime is how long before the lock can pass on the command gets SIGKILL. A lease that
// cannot be renewed ends a tenth of the timeout early, and SIGTERM has the first half of that.
func (r *runner) killTime() time.Duration { return min(r.liveness/20, 500*time.Millisecond) }

// stopTime is how long the lock's TTL outlasts --ttl, so that the command is dead by its end.
func (r *runner) stopTime() time.Duration { return r.killAfter + r.killTime() }

// supervise runs the command until it ends or the lease does, and leaves nothing of it
// running. request is the lease's.
func (r *runner) supervise(lease *core.Lease, request *session.Request, argv, env []string, signals <-chan os.Signal) error {
	killAt := func() time.Time { return request.View().SafeUntil.Add(-r.killTime()) }
	program, err := proc.Start(argv, env, r.killAfter, killAt())
	if err != nil {
		return proc.CannotRun(err)
	}
	defer program.Stop()
	for {
		// Renewals and extensions move the deadlines, and give no signal.
		nextLook := r.liveness / 12
		if end, timed := lease.Deadline(); timed {
			left := time.Until(end) - r.stopTime()
			if left <= 0 {
				return proc.LeaseEnded(fmt.Errorf("%w: %q reached its TTL", core.ErrExpired, lease.Name()))
			}
			nextLook = min(nextLook, left)
		}
		select {
		case <-time.After(nextLook):
		case sig := <-signals:
			program.Signal(sig)
		case <-lease.Context().Done():
			program.SetDeadline(killAt())
			return context.Cause(lease.Context())
		case <-program.Exited:
			return program.Err
		}
		program.SetDeadline(killAt())
	}
}
