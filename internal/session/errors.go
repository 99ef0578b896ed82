package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Package core exports these errors under the same names, and documents them.
var (
	ErrBusy      = errors.New("qlock: lock is busy")
	ErrQueueFull = fmt.Errorf("%w and its line is full", ErrBusy)
	ErrExpired   = errors.New("qlock: lease expired")
	ErrLost      = errors.New("qlock: lease lost")
	ErrClosed    = errors.New("qlock: client is closed")
	ErrInvalid   = errors.New("qlock: invalid argument")
)

// errPlaceExpired ends a waiter that must join the line again.
var errPlaceExpired = errors.New("qlock: the place in line expired")

// BusyError is what stood between a request and its lock, in the store's terms.
type BusyError struct {
	Holder Listed // its Entry is nil if no holder is known
	Ahead  int
	Full   bool
	Limit  int   // the client's on its waiters, if that is what is full
	Cause  error // the context's error, if that ended the wait
	Delay
}

// Delay is for how long, and why, a lock grants nothing even if it is free. With neither a
// pause nor a quarantine, the cause is its rate.
type Delay struct {
	RetryAfter          time.Duration
	Paused, Quarantined bool
}

// DelayOf returns the delay that status shows.
func DelayOf(status store.Status) Delay {
	return Delay{RetryAfter: status.UntilTurn(), Paused: status.Paused, Quarantined: status.QuarantineEnd != 0}
}

func (e *BusyError) Error() string { return ErrBusy.Error() }

func busy(result store.Result, cause error) *BusyError {
	return &BusyError{
		Holder: Listed{result.Blocker, result.Now}, Ahead: result.Ahead, Full: result.State == store.Full, Cause: cause,
		Delay: DelayOf(result.Status),
	}
}

// Invalid returns an [ErrInvalid] that names its cause.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func notHeld(lock string) error {
	return fmt.Errorf("%w: %q is no longer held by this request", ErrLost, lock)
}

// ContextError returns an error that matches both the error of ctx and its cause.
func ContextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}
