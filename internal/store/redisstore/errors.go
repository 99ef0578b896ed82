package redisstore

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
)

// An unreadable key is no outage: callers that run unlocked in an outage must not
// do so beside a newer release that holds the lock.
var (
	errNewer  = fmt.Errorf("%w, from a newer release", store.ErrUnreadable)
	errBroken = fmt.Errorf("%w: it is damaged, or another program's, and clearing the lock removes it", store.ErrUnreadable)
)

// classify returns a driver's error as one of the store's. Only its text is kept:
// a hung Redis can surface as context.DeadlineExceeded, which must not pass for
// the caller's.
func classify(err error) error {
	classified := failure(redisx.Classify(err), err.Error())
	if redisx.IsReply(err) {
		return reportedError{classified}
	}
	return classified
}

// reportedError is a failure that Redis itself has told of.
type reportedError struct{ error }

func (e reportedError) Unwrap() error { return e.error }

// scriptError returns the error of an operation that failed inside the script.
func scriptError(message string) error {
	if micros, isNew := strings.CutPrefix(message, "NEWSERVER "); isNew {
		wait, _ := time.ParseDuration(micros + "us") // the script has formed it
		return store.NotYetError{Wait: wait}
	}
	switch {
	case message == "EVICTING":
		return store.ErrEvicting
	case message == "NEWERFORMAT":
		return errNewer
	case message == "DAMAGED", strings.Contains(message, "WRONGTYPE Operation"):
		return errBroken
	default:
		return reportedError{failure(redisx.ClassifyReply(message), message)}
	}
}

func failure(kind redisx.Failure, text string) error {
	switch kind {
	case redisx.Refusal:
		return fmt.Errorf("%w: %s", store.ErrRefused, text)
	case redisx.TransientRefusal:
		return store.TransientError(text)
	default:
		return fmt.Errorf("%w: %s", store.ErrUnavailable, text)
	}
}

// callRedis runs f, which makes calls outside the dispatcher, until ctx ends.
func callRedis[T any](ctx context.Context, f func() (T, error)) (none T, _ error) {
	value, err := bounded.Call(ctx, f)
	switch {
	case err == nil:
		return value, nil
	case ctx.Err() != nil:
		return none, ctx.Err()
	default:
		return none, classify(err)
	}
}
