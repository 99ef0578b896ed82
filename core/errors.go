package core

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/jobs/ordering"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// The errors of this package, for [errors.Is].
var (
	// ErrBusy means that the lock was not obtained because others came first, or
	// because of its rate, a pause or a quarantine.
	// The error is a [*BusyError].
	ErrBusy = session.ErrBusy
	// ErrQueueFull means that the line was as long as [WithMaxWaiters] or a SQL store allows,
	// or that the client has as many waiters as [WithWaiterLimit] allows. It also matches ErrBusy.
	ErrQueueFull = session.ErrQueueFull
	// ErrExpired means that a timed lease reached its TTL.
	ErrExpired = session.ErrExpired
	// ErrLost means that a lease could not be renewed in time, or that a lease
	// or a place in line was taken away.
	ErrLost = session.ErrLost
	// ErrSuperseded is the cause of a job's context that [PolicyReplace] has cancelled,
	// because a later job of its type is due.
	ErrSuperseded = ordering.ErrSuperseded
	// ErrUnavailable means that the store failed or did not answer, or that the
	// circuit breaker is open.
	ErrUnavailable = store.ErrUnavailable
	// ErrRefused means that the store is there but would not serve the request: the
	// credentials are wrong, an ACL forbids a command, the script failed, or the
	// lock's key is unreadable. Others may hold the lock, so [FailOpen] does not
	// apply. A refusal that passes by itself, as that of a full server does,
	// matches ErrUnavailable too.
	ErrRefused = store.ErrRefused
	// ErrUnreadable means that a lock's key is damaged, or holds the data of
	// another program or of a newer release. It also matches ErrRefused.
	ErrUnreadable = store.ErrUnreadable
	// ErrDeadlock means that the context already holds the lock. See [WithReentry].
	ErrDeadlock = errors.New("qlock: lock is already held by this context")
	// ErrClosed means that the client was closed.
	ErrClosed = session.ErrClosed
	// ErrInvalid means that an argument or an option makes no sense. The
	// message names it.
	ErrInvalid = session.ErrInvalid
)

// BusyError says what stood between a caller and a lock. It matches [ErrBusy]
// and, where one ended the wait, [ErrQueueFull] or the context's error.
type BusyError struct {
	// Name is the lock's name.
	Name string
	// Holder is one of the lock's holders. It is nil if the lock was being kept
	// for a parked job or had no holder, or if the store did not say in time.
	Holder *Request
	// Ahead is how many requests waited ahead of this one.
	Ahead int
	// RetryAfter is the least time until the lock's rate, a pause or a quarantine would let
	// the request through, or 0 if none of them stood in its way.
	RetryAfter time.Duration
	// Paused says that the lock was paused.
	Paused bool
	// Quarantined says that Redis was granting no lock, because it may have lost data. So
	// the refusal does not show that anyone else is doing the work.
	Quarantined bool

	full  bool
	limit int // of the client's waiters, if it has reached that
	cause error
}

func newBusyError(name string, busy *session.BusyError) *BusyError {
	err := &BusyError{
		Name: name, Ahead: busy.Ahead, RetryAfter: busy.RetryAfter, Paused: busy.Paused, Quarantined: busy.Quarantined,
		full: busy.Full, limit: busy.Limit, cause: busy.Cause,
	}
	if busy.Holder.Entry != nil {
		err.Holder = new(newRequest(busy.Holder.Entry, busy.Holder.Now))
	}
	return err
}

// Error implements error.
func (e *BusyError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "qlock: lock %q is busy: ", e.Name)
	if h := e.Holder; h != nil {
		fmt.Fprintf(&b, "held by %s", h.Client)
		if h.TTL > 0 {
			fmt.Fprintf(&b, " for up to %v more", h.TimeLeft.Round(time.Millisecond))
		}
		b.WriteString(", ")
	}
	switch after := e.RetryAfter.Round(time.Millisecond); {
	case e.Paused:
		fmt.Fprintf(&b, "paused, with no turn for %v, ", after)
	case e.Quarantined:
		fmt.Fprintf(&b, "Redis may have lost data, and allows no turn for %v, ", after)
	case e.RetryAfter > 0:
		fmt.Fprintf(&b, "its rate allows no turn for %v, ", after)
	}
	fmt.Fprintf(&b, "%d waiting ahead", e.Ahead)
	if e.limit > 0 {
		fmt.Fprintf(&b, ", and this client has its limit of %d waiters", e.limit)
	} else if e.full {
		b.WriteString(", and the line is full")
	}
	if e.cause != nil {
		fmt.Fprintf(&b, ": %v", e.cause)
	}
	return b.String()
}

// Is reports whether target is [ErrBusy], or [ErrQueueFull] if the line was full.
func (e *BusyError) Is(target error) bool {
	return target == ErrBusy || e.full && target == ErrQueueFull
}

// Unwrap returns the context's error, if that ended the wait.
func (e *BusyError) Unwrap() error { return e.cause }

func invalid(format string, args ...any) error { return session.Invalid(format, args...) }

// isOutage reports whether err shows that the store serves nobody, so that no lock
// can be had or kept.
func isOutage(err error) bool {
	return errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrRefused) && !errors.Is(err, ErrBusy)
}
