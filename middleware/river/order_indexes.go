package riverlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river/riverdriver"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/background"
)

const (
	// indexCheckEvery is how often the indexes are looked for, since they may be made or
	// dropped while the process runs.
	indexCheckEvery = 30 * time.Second
	// buildPause is how often a process looks whether another has built the indexes.
	buildPause = 100 * time.Millisecond
	// secondConnectionWait is how long a pool has to give a second connection, before it is
	// taken to have only one.
	secondConnectionWait = time.Second
)

// statements has the SQL on sequences that suits the table's indexes.
type statements struct {
	table          *table
	log            *zap.Logger
	indexed, plain orderSQL

	hasIndexes atomic.Bool
	nextCheck  atomic.Pointer[time.Time]
	warned     atomic.Bool
}

func newStatements(t *table, space string, log *zap.Logger) *statements {
	return &statements{table: t, log: log, indexed: t.dialect.order(t.prefix, space, true), plain: t.dialect.order(t.prefix, space, false)}
}

// get returns the statements. Both kinds give the same results, so a stale choice
// only costs time.
func (s *statements) get(ctx context.Context) *orderSQL {
	if next := s.nextCheck.Load(); next == nil || time.Now().After(*next) {
		_, _ = s.check(ctx) // the statement itself will fail too, and say why
	}
	if s.hasIndexes.Load() {
		return &s.indexed
	}
	return &s.plain
}

// check reports whether the table has the indexes.
func (s *statements) check(ctx context.Context) (found bool, _ error) {
	var n int
	if err := s.table.exec.QueryRow(ctx, s.plain.countIndexes).Scan(&n); err != nil {
		return false, err
	}
	found = n == len(s.plain.createIndexes)
	s.hasIndexes.Store(found)
	s.nextCheck.Store(new(time.Now().Add(indexCheckEvery)))
	return found, nil
}

// warnIfUnindexed is called for a job, and not at start-up, when the application may still be
// about to make the indexes. It looks again first, since another middleware may just have made them.
func (s *statements) warnIfUnindexed(ctx context.Context) {
	if s.hasIndexes.Load() || s.warned.Load() {
		return
	}
	if found, err := s.check(ctx); err == nil && !found {
		s.warned.Store(true)
		s.log.Warn("River's table lacks the indexes for ordered jobs, so a turn costs more as the table grows: "+
			"call Middleware.CreateOrderIndexes, or run this SQL", zap.String("sql", strings.Join(s.plain.createIndexes, "; ")))
	}
}

// CreateOrderIndexes adds two partial indexes to River's table, unless it has them.
// With them an ordered job's turn costs the same however many jobs wait. They cover
// only unfinished ordered jobs. Call it after River's migrations, and after
// [Middleware.Configure] if that names the schema. Any number of processes
// may call it at once, and each returns when the indexes are ready. On PostgreSQL it does
// not block writes, and builds an index again whose build was cut off.
func (m *Middleware) CreateOrderIndexes(ctx context.Context) error {
	s := m.current.Load().statements
	build := s.buildAtOnce
	if strings.Contains(s.plain.createIndexes[0], "CONCURRENTLY") {
		build = s.buildConcurrently
	}
	for {
		found, err := s.check(ctx)
		if found {
			return nil
		}
		if err == nil {
			err = build(ctx)
		}
		if isBuildContended(err) {
			background.Sleep(ctx, buildPause)
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("riverlock: create the indexes for ordered jobs: %w", err)
		}
	}
}

var errOtherBuild = errors.New("another process is building an index")

// isBuildContended reports whether err only says that another process was in the way. It
// goes by the databases' texts, so that no driver is imported.
func isBuildContended(err error) bool {
	return errors.Is(err, errOtherBuild) ||
		err != nil && (strings.Contains(err.Error(), "database is locked") || strings.Contains(err.Error(), "40P01"))
}

// buildAtOnce is for SQLite, where each statement has the file to itself.
func (s *statements) buildAtOnce(ctx context.Context) error {
	for _, create := range s.plain.createIndexes {
		if err := s.table.exec.Exec(ctx, create); err != nil {
			return err
		}
	}
	return s.confirm(ctx)
}

// confirm fails if the statements have made nothing, because something else has an index's name.
func (s *statements) confirm(ctx context.Context) error {
	if found, err := s.check(ctx); err != nil || found {
		return err
	}
	return fmt.Errorf("the name %s or %s is taken", orderIndex, deferredIndex)
}

// buildConcurrently is for PostgreSQL. A build waits for every older snapshot, and a second
// build has one while it waits for the table. So processes take turns by a lock for which none
// waits in the server. That is a transaction's, since the driver keeps a connection for nothing
// else, and a pooler would not either.
func (s *statements) buildConcurrently(ctx context.Context) error {
	guard, err := s.table.exec.Begin(ctx)
	if err != nil {
		return err
	}
	release := sync.OnceFunc(func() { _ = guard.Rollback(context.WithoutCancel(ctx)) })
	defer release()
	if err := s.takeTurn(ctx, guard); err != nil {
		return err
	}
	// A build needs another connection. In a pool of one, the guard has to end first. The next
	// process then spends as long here, and so sees the build.
	brief, cancel := context.WithTimeout(ctx, secondConnectionWait)
	defer cancel()
	alone := s.table.exec.Exec(brief, "SELECT 1") != nil
	steps, err := s.planBuild(ctx, guard)
	if err != nil {
		return err
	}
	// The snapshot of a query with arguments lasts until the next one, and a build would wait for it.
	if err := guard.Exec(ctx, "SELECT 1"); err != nil {
		return err
	}
	if alone {
		release()
	}
	for _, step := range steps {
		if err := s.table.exec.Exec(ctx, step); err != nil {
			return err
		}
	}
	return s.confirm(ctx)
}

// takeTurn takes the lock in guard, or fails with errOtherBuild.
func (s *statements) takeTurn(ctx context.Context, guard riverdriver.Executor) error {
	const setUp = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
	if err := guard.Exec(ctx, setUp); err != nil {
		return err
	}
	var got bool
	const try = `SELECT pg_try_advisory_xact_lock(hashtext('qlock order indexes'), $1::text::regclass::oid::int)`
	if err := guard.QueryRow(ctx, try, s.table.prefix+"river_job").Scan(&got); err != nil || got {
		return err
	}
	return errOtherBuild
}

// planBuild returns the statements that leave both indexes valid. It fails with errOtherBuild
// while the table has a build, such as that of a process which has died: the server goes on with it.
func (s *statements) planBuild(ctx context.Context, guard riverdriver.Executor) (steps []string, _ error) {
	const (
		findBuild = `
			SELECT count(*) > 0 FROM pg_catalog.pg_stat_progress_create_index JOIN pg_catalog.pg_locks USING (pid)
			WHERE datname = current_database() AND relation = $1::text::regclass`
		// It comes second, or it could find the index of a build that was about to end.
		findInvalid = `
			SELECT coalesce(string_agg(relname, ' '), '')
			FROM pg_catalog.pg_index JOIN pg_catalog.pg_class ON pg_class.oid = indexrelid
			WHERE indrelid = $1::text::regclass AND NOT indisvalid
				AND relname IN ('` + orderIndex + `', '` + deferredIndex + `')`
	)
	table := s.table.prefix + "river_job"
	var building bool
	if err := guard.QueryRow(ctx, findBuild, table).Scan(&building); err != nil || building {
		return nil, cmp.Or(err, errOtherBuild)
	}
	var invalid string
	if err := guard.QueryRow(ctx, findInvalid, table).Scan(&invalid); err != nil {
		return nil, err
	}
	for index := range strings.FieldsSeq(invalid) {
		steps = append(steps, "DROP INDEX CONCURRENTLY IF EXISTS "+s.table.prefix+index)
	}
	return append(steps, s.plain.createIndexes...), nil
}
