package riverlock

import (
	"context"
	"errors"
	"sync"

	"github.com/riverqueue/river/rivertype"
	"go.uber.org/zap"
)

var errWrongTable = errors.New("riverlock: the driver and the schema do not lead to the River client's jobs")

// setup finds out whether the middleware's table is the one that River works
// from, and reports it if not.
type setup struct {
	table *table
	log   *zap.Logger

	mu    sync.Mutex
	right map[string]bool // by client's schema: whether its jobs are in the table
	// missed says that a job was not in the table. It may only have been deleted.
	missed bool
}

// checkTable warns if the table is missing, and another schema has one. If none
// has, River's migrations may just not have run yet.
func (s *setup) checkTable(ctx context.Context) error {
	// In this order, a migration that ends between the two causes no warning.
	schemas, err := s.table.schemas(ctx)
	if err != nil || schemas == "" {
		return err
	}
	if _, err := s.table.read(ctx, 0); err != nil && ctx.Err() == nil {
		s.report(zap.String("schemas_with_jobs", schemas), zap.Error(err))
	}
	return ctx.Err()
}

// hasJob reports whether the table is known to hold a job that a client with the given
// schema is working.
// Nothing may be written otherwise: its id could be that of a job in another table.
// The database is asked until it has had a row with the id of one of that client's jobs.
func (s *setup) hasJob(ctx context.Context, schema string, job *rivertype.JobRow) bool {
	s.mu.Lock()
	right, known := s.right[schema]
	s.mu.Unlock()
	if known {
		return right
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := s.table.read(ctx, job.ID)
	if err != nil {
		_ = s.checkTable(ctx) // the table may have been made elsewhere since start-up
		return false
	}
	row := rows[job.ID]
	if right = row != nil && row.CreatedAt.Sub(job.CreatedAt).Abs() < s.table.tick; !right {
		s.report(zap.String("river_schema", schema))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.missed = row == nil; !s.missed {
		s.right[schema] = right
	}
	return right
}

// doubts reports whether the table is known to be another application's, and whether
// it may be, since jobs were looked for in it and none found.
func (s *setup) doubts() (wrong, suspect bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, right := range s.right {
		if right {
			return false, false
		}
	}
	return len(s.right) > 0, s.missed
}

func (s *setup) report(fields ...zap.Field) {
	s.log.Warn("cannot wake River's jobs: give riverlock.New the client's driver, and pass the client's Config through Middleware.Configure",
		append(fields, zap.String("with_schema", s.table.schema))...)
}
