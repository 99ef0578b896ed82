// Package sqlite keeps qlock's locks in a SQLite file, for the processes of one machine.
//
//	db, err := sql.Open("sqlite", "locks.db")
//	if err != nil {
//		return err
//	}
//	if err := sqlite.Migrate(ctx, db); err != nil {
//		return err
//	}
//	locks, err := core.Open(sqlite.New(db))
//
// The client is the same as on Redis, and polls with one query for all of its waiters. The
// package imports no driver, and is tested with modernc.org/sqlite.
//
// SQLite has one writer at a time, and cannot end another's transaction. A process that keeps
// one open for longer than the liveness timeout costs every client its leases. So give the
// locks a file of their own.
package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

var errNil = errors.New("the SQLite database is nil")

// New returns the backend for [core.Open] on db.
func New(db *sql.DB) core.Backend {
	if db == nil {
		return sqlstore.NewBackend(nil, errNil)
	}
	return sqlstore.NewBackend(newDialect(db), nil)
}

// Migrate creates the tables unless they exist, and then also puts the file in WAL mode. Any
// number of processes may call it at once.
func Migrate(ctx context.Context, db *sql.DB) error {
	if db == nil {
		return fmt.Errorf("%w: %w", core.ErrInvalid, errNil)
	}
	m := sqlstore.Migration{
		Locks: lockTables, Values: valueTables,
		Before: []string{"PRAGMA journal_mode = WAL", "BEGIN IMMEDIATE"}, After: []string{"COMMIT"},
	}
	d := newDialect(db)
	return sqlstore.WhileContended(ctx, d, func() error { return m.Run(ctx, d) })
}

// SQL has the statements that [Migrate] runs, for a migration tool of your own. They are
// safe to repeat. Run "PRAGMA journal_mode = WAL" too, outside a transaction.
const SQL = lockTables + valueTables

const lockTables = `CREATE TABLE IF NOT EXISTS qlock_locks (
    name blob PRIMARY KEY,
    expires integer NOT NULL,
    records integer NOT NULL,
    data blob NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS qlock_locks_by_expiry ON qlock_locks (expires);
CREATE TABLE IF NOT EXISTS qlock_requests (
    name blob NOT NULL,
    id blob NOT NULL,
    state integer NOT NULL,
    place blob NOT NULL,
    deadline integer NOT NULL,
    job blob NOT NULL,
    data blob NOT NULL,
    PRIMARY KEY (name, id)
);
CREATE INDEX IF NOT EXISTS qlock_requests_by_place ON qlock_requests (name, state, place);
CREATE INDEX IF NOT EXISTS qlock_requests_by_deadline ON qlock_requests (name, deadline, id);
CREATE TABLE IF NOT EXISTS qlock_items (
    list blob NOT NULL,
    item blob NOT NULL,
    due integer NOT NULL,
    expires integer NOT NULL,
    data blob NOT NULL,
    PRIMARY KEY (list, item)
);
CREATE INDEX IF NOT EXISTS qlock_items_by_due ON qlock_items (list, due, item);
CREATE INDEX IF NOT EXISTS qlock_items_by_expiry ON qlock_items (expires);
CREATE TABLE IF NOT EXISTS qlock_schema (version integer NOT NULL);
INSERT INTO qlock_schema SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM qlock_schema);
`

const valueTables = `CREATE TABLE IF NOT EXISTS qlock_replies ` + valueColumns + `;
CREATE INDEX IF NOT EXISTS qlock_replies_by_expiry ON qlock_replies (expires);
CREATE TABLE IF NOT EXISTS qlock_cache ` + valueColumns + `;
CREATE INDEX IF NOT EXISTS qlock_cache_by_expiry ON qlock_cache (expires);
`

const valueColumns = `(
    id blob PRIMARY KEY,
    expires integer NOT NULL,
    head blob NOT NULL,
    body blob NOT NULL
)`
