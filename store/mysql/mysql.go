// Package mysql keeps qlock's locks in MySQL 8 or MariaDB 10.6, or later.
//
//	if err := mysql.Migrate(ctx, db); err != nil {
//		return err
//	}
//	locks, err := core.Open(mysql.New(db))
//
// The client is the same as on Redis. It holds no connection for a lease or a waiter. The
// server has no notifications, so each client polls with one query for all of its waiters.
// The package imports no driver, and is tested with github.com/go-sql-driver/mysql.
//
// # Native locks
//
// [LockConn] takes the server's own GET_LOCK, which needs no tables. It lasts exactly as long
// as a connection, and other programs can share it. It is not fenced or listed, and has
// nothing to do with the locks of a client.
package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

var errNil = errors.New("the MySQL database is nil")

// New returns the backend for [core.Open] on the tables in the connection's database.
func New(db *sql.DB) core.Backend {
	if db == nil {
		return sqlstore.NewBackend(nil, errNil)
	}
	return sqlstore.NewBackend(newDialect(db), nil)
}

// Migrate creates the tables unless they exist. Any number of processes may call it at once.
func Migrate(ctx context.Context, db *sql.DB) error {
	if db == nil {
		return fmt.Errorf("%w: %w", core.ErrInvalid, errNil)
	}
	// Two inserts of the same rows can deadlock, so processes take turns.
	return sqlstore.Migration{
		Locks: lockTables, Values: valueTables,
		Before: []string{"DO GET_LOCK('qlock migrate', 3600)"}, After: []string{"DO RELEASE_LOCK('qlock migrate')"},
	}.Run(ctx, newDialect(db))
}

// SQL has the statements that [Migrate] runs, for a migration tool of your own. They are
// safe to repeat.
const SQL = lockTables + valueTables

const lockTables = `CREATE TABLE IF NOT EXISTS qlock_locks (
    name varbinary(1300) PRIMARY KEY,
    expires bigint NOT NULL,
    records int NOT NULL,
    data mediumblob NOT NULL,
    INDEX by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS qlock_requests (
    name varbinary(1300) NOT NULL,
    id varbinary(200) NOT NULL,
    state smallint NOT NULL,
    place varbinary(32) NOT NULL,
    deadline bigint NOT NULL,
    job varbinary(200) NOT NULL,
    data mediumblob NOT NULL,
    PRIMARY KEY (name, id),
    INDEX by_place (name, state, place),
    INDEX by_deadline (name, deadline, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS qlock_items (
    list varbinary(410) NOT NULL,
    item varbinary(1200) NOT NULL,
    due bigint NOT NULL,
    expires bigint NOT NULL,
    data mediumblob NOT NULL,
    PRIMARY KEY (list, item),
    INDEX by_due (list, due, item),
    INDEX by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
CREATE TABLE IF NOT EXISTS qlock_stripes (stripe smallint PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO qlock_stripes
    WITH RECURSIVE digit(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM digit WHERE n < 63)
    SELECT 64 * high.n + low.n FROM digit AS high, digit AS low;
CREATE TABLE IF NOT EXISTS qlock_schema (version int PRIMARY KEY) ENGINE = InnoDB;
INSERT INTO qlock_schema SELECT 1 FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM qlock_schema);
`

const valueTables = `CREATE TABLE IF NOT EXISTS qlock_replies ` + valueColumns + `;
CREATE TABLE IF NOT EXISTS qlock_cache ` + valueColumns + `;
`

const valueColumns = `(
    id varbinary(200) PRIMARY KEY,
    expires bigint NOT NULL,
    head varbinary(255) NOT NULL,
    body longblob NOT NULL,
    INDEX by_expiry (expires)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC`
