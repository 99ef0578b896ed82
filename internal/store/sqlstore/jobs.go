package sqlstore

import (
	"context"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/joblookup"
)

// Find implements [jobdriver.Finder], for a River that shares the database.
func (s *Store) Find(ctx context.Context, id string) ([]jobdriver.StoredJob, error) {
	_, isSQLite := s.sql.Database.(Embedded)
	if !isSQLite && s.sql.Name() != "PostgreSQL" { // River runs on no other
		return nil, nil
	}
	query := func(ctx context.Context, sql string) (string, error) {
		rows, err := s.read(ctx, sql)
		if err != nil {
			return "", err
		}
		return rows[0][0], nil
	}
	return joblookup.River{Query: query, SQLite: isSQLite}.Find(ctx, id)
}
