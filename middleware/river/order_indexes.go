package riverlock

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// indexCheckEvery is how often the indexes are looked for, since they may be made or
// dropped while the process runs.
const indexCheckEvery = 30 * time.Second

// statements has the SQL on sequences that suits the table's indexes.
type statements struct {
	table          *table
	log            *zap.Logger
	indexed, plain orderSQL

	hasIndexes atomic.Bool
	nextCheck  atomic.Pointer[time.Time]
	missing    joblock.Warning
}

func newStatements(t *table, log *zap.Logger) *statements {
	return &statements{table: t, log: log, indexed: t.dialect.order(t.prefix, true), plain: t.dialect.order(t.prefix, false)}
}

// get returns the statements. Both kinds give the same results, so a stale choice
// only costs time.
func (s *statements) get(ctx context.Context) *orderSQL {
	if next := s.nextCheck.Load(); next == nil || time.Now().After(*next) {
		_ = s.check(ctx) // the statement itself will fail too, and say why
	}
	if s.hasIndexes.Load() {
		return &s.indexed
	}
	return &s.plain
}

func (s *statements) check(ctx context.Context) error {
	var n int
	if err := s.table.exec.QueryRow(ctx, s.plain.countIndexes).Scan(&n); err != nil {
		return err
	}
	s.hasIndexes.Store(n == len(s.plain.createIndexes))
	s.nextCheck.Store(new(time.Now().Add(indexCheckEvery)))
	return nil
}

// warnIfUnindexed is called for a job, and not at start-up, when the application may
// still be about to make the indexes.
func (s *statements) warnIfUnindexed(ctx context.Context) {
	if s.get(ctx) == &s.plain && s.nextCheck.Load() != nil {
		s.missing.Log(s.log, "River's table lacks the indexes for ordered jobs, so a turn costs more as the table grows: "+
			"call Middleware.CreateOrderIndexes, or run this SQL", zap.String("sql", strings.Join(s.plain.createIndexes, "; ")))
	}
}

// CreateOrderIndexes adds two partial indexes to River's table, unless it has them.
// With them an ordered job's turn costs the same however many jobs wait. They cover
// only unfinished ordered jobs. Call it after River's migrations, from one process;
// on PostgreSQL it does not block writes.
func (m *Middleware) CreateOrderIndexes(ctx context.Context) error {
	s := m.statements
	for _, create := range s.plain.createIndexes {
		if err := m.table.exec.Exec(ctx, create); err != nil {
			return fmt.Errorf("riverlock: create the indexes for ordered jobs: %w", err)
		}
	}
	if err := s.check(ctx); err != nil {
		return fmt.Errorf("riverlock: check the indexes for ordered jobs: %w", err)
	}
	if !s.hasIndexes.Load() {
		return fmt.Errorf("riverlock: the build of %s or %s is under way or was cut off: drop the invalid index, and call again", orderIndex, deferredIndex)
	}
	return nil
}
