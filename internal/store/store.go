// Package store says what a backend must do to hold locks: apply each [Op]
// atomically, on its own clock, and notify the clients that it affects.
//
// A lock has holders, and a line of waiters. Each is a request with a weight and
// a limit. The head of the line is granted when the holders' weights and its own
// fit within the smallest of their limits, and nobody passes the head. Package
// queue has the rules in full.
//
// A reply can be lost, and the operation is then sent again. So every operation
// is safe to apply twice.
package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"
)

// Store is one client's way to a backend.
type Store interface {
	// Submit applies op and calls done once with the outcome, perhaps before
	// it returns. It never waits for I/O, and done must not either. The op may
	// be dropped unsent once ctx has ended.
	Submit(ctx context.Context, op Op, done func(Result, error)) Pending
	// SubmitHere is Submit for a caller that will only wait for the outcome, and so can
	// lend its goroutine. It may wait for I/O until ctx ends, and up to 100 ms.
	SubmitHere(ctx context.Context, op Op, done func(Result, error)) Pending
	// Names yields, in batches, the names that start with prefix of locks that
	// may be in use. A name can appear twice.
	Names(ctx context.Context, prefix string) iter.Seq2[[]string, error]
	// Listen has wakes that are relayed to a namespace delivered here too.
	Listen(namespace string)
	// Check reports on the backend's fitness for holding locks.
	Check(ctx context.Context) ([]Finding, error)
	// Close ends notifications and idle goroutines. Submit keeps working, so that
	// a lease can still be released.
	Close()
}

// Pending is an operation that was submitted.
type Pending interface {
	// Retract ends the operation with [ErrNotSent] if it has not been sent.
	Retract()
	// IsQueued reports whether it has yet to be sent.
	IsQueued() bool
}

// Sent is a [Pending] that it is too late to retract.
type Sent struct{}

// Retract does nothing.
func (Sent) Retract() {}

// IsQueued reports false.
func (Sent) IsQueued() bool { return false }

// Listener hears what a store learns outside the reply to an operation. Its
// methods must not block.
type Listener interface {
	// Notify reports a change to one of this client's requests.
	Notify(id string, status Status)
	// Relayed hands over a wake that another client could not carry out.
	Relayed(lock string, wake Wake)
	// Resync says that notifications may have been missed.
	Resync()
	// HasHolders reports whether the client holds any lock.
	HasHolders() bool
	// Breaker reports a change in the circuit breaker of a backend node.
	Breaker(node, state string)
}

// Clock stands in for a backend's own in tests.
type Clock interface {
	Now() Time
	// QuarantineLeft is for how much longer nothing may be granted.
	QuarantineLeft() time.Duration
}

// Finding is one result of [Store.Check].
type Finding struct {
	Node, Topic, Detail string
	Danger              bool
}

var (
	// ErrUnavailable marks a failure of the backend. The operation may have
	// been applied.
	ErrUnavailable = errors.New("qlock: the store is unavailable")
	// ErrRefused marks an operation that the backend would not apply, although
	// it is there, and may be serving other clients.
	ErrRefused = errors.New("qlock: the store refused the request")
	// ErrUnreadable is the refusal for a lock whose stored form is not known.
	ErrUnreadable = fmt.Errorf("%w: the lock is stored in an unknown format", ErrRefused)
	// ErrNotSent accompanies an error when the operation surely had no effect.
	ErrNotSent = errors.New("not sent")
)

// IsLastingRefusal reports whether err is a refusal that only a person can end.
// One that passes by itself matches ErrUnavailable too.
func IsLastingRefusal(err error) bool {
	return errors.Is(err, ErrRefused) && !errors.Is(err, ErrUnavailable)
}

// Rules that every backend shares.
const (
	// Batch bounds the requests that one step of an operation sweeps, grants or
	// wakes, so that no operation blocks the backend for long.
	Batch = 64
	// MaxRenewals bounds the waiters of one [RenewWaiters].
	MaxRenewals = 128
	// IndexCrowd is how many locks an index can have before it counts as crowded.
	IndexCrowd = 32
	// Overtime is how long a timed lock stays held past its TTL, so that the
	// holder's timer fires first even on a busy machine.
	Overtime = 50 * time.Millisecond
	// Jitter is how late a grant under a rate can be without delaying those after it.
	// Without it every timer's delay would lower the rate.
	Jitter = 20 * time.Millisecond
	// CatchUp is how late a grant under a fast rate can be, and still be followed at once by
	// those that have become due. Job systems fetch jobs in groups, at most this far apart.
	CatchUp = 200 * time.Millisecond
	// LeaderMemory is how long a lock remembers a leader that has resigned.
	LeaderMemory = time.Hour
	// TombstoneTTL is how long an eviction or a withdrawal is remembered, so that
	// a late copy of an operation cannot undo or repeat it.
	TombstoneTTL = 10 * time.Second
	// Linger is how long an idle lock keeps its last token.
	Linger = 3 * time.Second
	// MaxPriority bounds a priority on both sides of zero.
	MaxPriority = 100
	// MaxDuration keeps every deadline within the integers that Lua has.
	MaxDuration = 10 * 365 * 24 * time.Hour
)

// Time is a reading of the backend's clock in microseconds since 1970. Zero
// means none.
type Time int64

// Add returns t plus d.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// Sub returns t minus u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t-u) * time.Microsecond }

// Wall returns t as a wall-clock time, for display.
func (t Time) Wall() time.Time { return time.UnixMicro(int64(t)) }

// TransientError is a refusal that callers wait out as they do an outage.
type TransientError string

// Error implements error.
func (e TransientError) Error() string { return ErrRefused.Error() + " for now: " + string(e) }

// Is matches both [ErrRefused] and [ErrUnavailable].
func (e TransientError) Is(target error) bool {
	return target == ErrRefused || target == ErrUnavailable
}

// OwnLockPrefix starts the names of the locks that qlock takes for itself, which listings leave out.
const OwnLockPrefix = "\x00qlock:"
