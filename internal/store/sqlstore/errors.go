package sqlstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/queuedlock/qlock/internal/store"
)

// SchemaVersion is that of the locks' tables. Adding a table does not raise it, since an older
// release would then refuse to work beside this one.
const SchemaVersion = 1

var errNoSchema = fmt.Errorf(`%w: its tables are missing: call the store package's Migrate, or run "qlock migrate", as a user who may create tables`, store.ErrRefused)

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
func classify(db Database, err error) Failure {
	switch {
	case errors.Is(err, errReadOnly):
		return ReadOnly
	case store.IsLastingRefusal(err):
		return Refusal
	case errors.Is(err, store.ErrRefused):
		return Exhaustion
	default:
		return db.Classify(err)
	}
}

// explain returns a driver's error as one of the store's. Only its text is kept, since a
// hung database surfaces as context.DeadlineExceeded, which must not pass for the caller's.
// The context is the one from [Store.limit] under which the error came.
func (s *Store) explain(ctx context.Context, err error) error {
	failure := classify(s.sql, err)
	if failure == Disconnection && s.isReachable(ctx) {
		failure = Exhaustion
	}
	if cause := context.Cause(ctx); errors.Is(cause, store.ErrRefused) && !errors.Is(err, store.ErrRefused) {
		return cause
	}
	return explainAs(s.sql, failure, err)
}

// explainAs returns the store's error for a failure.
func explainAs(db Database, failure Failure, err error) error {
	switch text := db.Name() + ": " + err.Error(); {
	case errors.Is(err, store.ErrRefused):
		return err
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
