package redisstore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
)

// An unreadable key is no outage: callers that run unlocked in an outage must not
// do so beside a newer release that holds the lock.
var (
	errFormat = store.ErrUnreadable
	errNewer  = fmt.Errorf("%w, from a newer release", errFormat)
	errBroken = fmt.Errorf("%w: it is damaged, or another program's, and clearing the lock removes it", errFormat)
)

// classify returns a driver's error as one of the store's. Only its text is kept:
// a hung Redis can surface as context.DeadlineExceeded, which must not pass for
// the caller's.
func classify(err error) error { return failure(redisx.Classify(err), err.Error()) }

// scriptError returns the error of an operation that failed inside the script.
func scriptError(message string) error {
	switch {
	case message == "NEWERFORMAT":
		return errNewer
	case message == "DAMAGED", strings.Contains(message, "WRONGTYPE"):
		return errBroken
	default:
		return failure(redisx.ClassifyReply(message), message)
	}
}

func failure(kind redisx.Failure, text string) error {
	switch kind {
	case redisx.Refusal:
		return fmt.Errorf("%w: %s", store.ErrRefused, text)
	case redisx.PassingRefusal:
		return passingError(text)
	default:
		return fmt.Errorf("%w: %s", store.ErrUnavailable, text)
	}
}

// passingError is a refusal that callers wait out as they do an outage.
type passingError string

func (e passingError) Error() string { return store.ErrRefused.Error() + " for now: " + string(e) }

func (e passingError) Is(target error) bool {
	return target == store.ErrRefused || target == store.ErrUnavailable
}

// outage returns err unless it is a refusal, which shows that Redis is there. An
// open breaker counts as an outage, so refusals must never open it.
func outage(err error) error {
	if errors.Is(err, store.ErrRefused) {
		return nil
	}
	return err
}
