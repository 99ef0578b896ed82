package sqlstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/queuedlock/qlock/internal/store"
)

// SchemaVersion is that of the tables which this release uses.
const SchemaVersion = 1

var errNoSchema = fmt.Errorf(`%w: its tables are missing: call the store package's Migrate, or run "qlock migrate"`, store.ErrRefused)

func checkSchema(version int) error {
	switch {
	case version < SchemaVersion:
		return errNoSchema
	case version > SchemaVersion:
		return fmt.Errorf("%w: its tables have version %d, and this release knows only %d: upgrade qlock", store.ErrRefused, version, SchemaVersion)
	default:
		return nil
	}
}

// classify is [Database.Classify] for the store's own errors too.
func (s *Store) classify(err error) Failure {
	switch {
	case errors.Is(err, errReadOnly):
		return ReadOnly
	case store.IsLastingRefusal(err):
		return Refusal
	case errors.Is(err, store.ErrRefused):
		return Exhaustion
	default:
		return s.sql.Classify(err)
	}
}

// explain returns a driver's error as one of the store's. Only its text is kept, since a
// hung database surfaces as context.DeadlineExceeded, which must not pass for the caller's.
// The context is the one from [Store.limit] under which the error came.
func (s *Store) explain(ctx context.Context, err error) error {
	failure := s.classify(err)
	if failure == Disconnection && s.isReachable(ctx) {
		failure = Exhaustion
	}
	text := s.sql.Name() + ": " + err.Error()
	switch cause := context.Cause(ctx); {
	case errors.Is(err, store.ErrRefused):
		return err
	case errors.Is(cause, store.ErrRefused):
		return cause
	case failure == NoSchema:
		return fmt.Errorf("%w (%s)", errNoSchema, text)
	case failure == Refusal:
		return fmt.Errorf("%w: %s", store.ErrRefused, text)
	case failure == Outage, failure == Disconnection:
		return fmt.Errorf("%w: %s", store.ErrUnavailable, text)
	default:
		return store.TransientError(text)
	}
}
