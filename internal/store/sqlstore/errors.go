package sqlstore

import (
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

// explain returns a driver's error as one of the store's. Only its text is kept, since a
// hung database surfaces as context.DeadlineExceeded, which must not pass for the caller's.
func (s *Store) explain(err error) error {
	if errors.Is(err, store.ErrRefused) {
		return err
	}
	text := s.sql.Name() + ": " + err.Error()
	switch s.sql.Classify(err) {
	case NoSchema:
		return fmt.Errorf("%w (%s)", errNoSchema, text)
	case Refusal:
		return fmt.Errorf("%w: %s", store.ErrRefused, text)
	case Exhaustion, Contention:
		return store.TransientError(text)
	default:
		return fmt.Errorf("%w: %s", store.ErrUnavailable, text)
	}
}
