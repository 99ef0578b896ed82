// Package sqltest gives tests each kind of SQL store, on a real database.
package sqltest

import (
	"context"
	"database/sql"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the driver "mysql"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/mysql"
	"github.com/queuedlock/qlock/store/postgres"
	"github.com/queuedlock/qlock/store/sqlite"
)

// Kind is a database, and a way to reach it.
type Kind string

// The kinds.
const (
	Postgres    Kind = "postgres"
	PostgresSQL Kind = "postgres-sql"
	PgBouncer   Kind = "pgbouncer"
	MariaDB     Kind = "mariadb"
	SQLite      Kind = "sqlite"
)

// Databases has one kind for each database, Drivers one for each driver of a server, and All
// has every kind.
var (
	Databases = []Kind{Postgres, MariaDB, SQLite}
	Drivers   = []Kind{Postgres, PostgresSQL, MariaDB}
	All       = []Kind{Postgres, PostgresSQL, PgBouncer, MariaDB, SQLite}
)

// Database is one for locks. Other processes can open it too.
type Database struct {
	Kind Kind
	Addr string // as its driver wants it
}

// Each runs test in parallel on a database of each kind, which has the tables.
func Each(t *testing.T, kinds []Kind, test func(*testing.T, Database)) {
	EachKind(t, kinds, func(t *testing.T, kind Kind) { test(t, kind.Start(t)) })
}

// EachKind runs test in parallel for each kind.
func EachKind(t *testing.T, kinds []Kind, test func(*testing.T, Kind)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// Start returns a database with the tables, which lasts until the test ends.
func (k Kind) Start(tb testing.TB) Database {
	tb.Helper()
	d := k.StartEmpty(tb)
	expect.OK(tb, d.Migrate(tb.Context()))
	return d
}

// StartEmpty is Start without the tables.
func (k Kind) StartEmpty(tb testing.TB) Database {
	tb.Helper()
	switch k {
	case MariaDB:
		addr, name := testserver.MariaDB(tb)
		return createOnMariaDB(tb, addr, name)
	case SQLite:
		return Database{k, filepath.Join(tb.TempDir(), "locks.db")}
	case PgBouncer:
		return Database{k, testserver.StartPgBouncer(tb, testserver.PostgresDatabase(tb), "transaction")}
	default:
		return Database{k, testserver.PostgresDatabase(tb)}
	}
}

// StartAlone is Start on a server of the test's own, whose settings it may change. A pooler
// and SQLite have none.
func (k Kind) StartAlone(tb testing.TB, mariaDBArgs ...string) Database {
	tb.Helper()
	var d Database
	if k == MariaDB {
		d = createOnMariaDB(tb, testserver.StartMariaDB(tb, mariaDBArgs...), "locks")
	} else {
		d = Database{k, testserver.StartPostgres(tb)}
	}
	expect.OK(tb, d.Migrate(tb.Context()))
	return d
}

func createOnMariaDB(tb testing.TB, addr, name string) Database {
	tb.Helper()
	server := Database{MariaDB, "root@tcp(" + addr + ")/"}
	server.Exec(tb, "CREATE DATABASE "+name)
	return Database{MariaDB, server.Addr + name}
}

var loopback = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// Host returns the host and port of the database's server.
func (d Database) Host() string { return loopback.FindString(d.Addr) }

// Proxied returns the database as it is reached through a new proxy.
func (d Database) Proxied(tb testing.TB) (Database, *testserver.Proxy) {
	tb.Helper()
	proxy := testserver.NewProxy(tb, d.Host())
	return Database{d.Kind, strings.Replace(d.Addr, d.Host(), proxy.Addr, 1)}, proxy
}

// With returns the database with further parameters for its driver, such as "a=1&b=2".
func (d Database) With(parameters string) Database {
	if strings.Contains(d.Addr, "?") {
		return Database{d.Kind, d.Addr + "&" + parameters}
	}
	return Database{d.Kind, d.Addr + "?" + parameters}
}

func (d Database) open() (*sql.DB, error) {
	switch d.Kind {
	case MariaDB:
		return sql.Open("mysql", d.Addr)
	case SQLite:
		return sql.Open("sqlite", d.Addr)
	case PgBouncer:
		return sql.Open("pgx", d.Addr+"&default_query_exec_mode=simple_protocol")
	default:
		return sql.Open("pgx", d.Addr)
	}
}

// DB returns a pool that is closed when the test ends.
func (d Database) DB(tb testing.TB) *sql.DB {
	tb.Helper()
	db, err := d.open()
	expect.OK(tb, err)
	tb.Cleanup(func() { _ = db.Close() })
	return db
}

// Exec runs statements on one connection, and waits while SQLite is busy.
func (d Database) Exec(tb testing.TB, statements ...string) {
	tb.Helper()
	if d.Kind == SQLite {
		d.Addr += "?_pragma=busy_timeout(60000)"
	}
	conn, err := d.DB(tb).Conn(tb.Context())
	expect.OK(tb, err)
	defer func() { _ = conn.Close() }()
	for _, statement := range statements {
		_, err := conn.ExecContext(tb.Context(), statement)
		expect.OK(tb, err)
	}
}

// Count returns the number that a query gives.
func (d Database) Count(tb testing.TB, query string) (n int) {
	tb.Helper()
	if d.Kind == SQLite {
		d.Addr += "?_pragma=busy_timeout(60000)"
	}
	db, err := d.open()
	expect.OK(tb, err)
	defer db.Close()
	expect.OK(tb, db.QueryRowContext(tb.Context(), query).Scan(&n))
	return n
}

// Wipe empties the tables between the clients' transactions. One that was under way would write
// a part of its lock back.
func (d Database) Wipe(tb testing.TB) {
	tb.Helper()
	begin := []string{"BEGIN", "LOCK TABLE qlock_schema"} // which every transaction reads first
	switch d.Kind {
	case MariaDB:
		begin = []string{"BEGIN", "SELECT count(*) FROM qlock_stripes FOR UPDATE"}
	case SQLite:
		begin = []string{"BEGIN IMMEDIATE"}
	default:
	}
	d.Exec(tb, append(begin, "DELETE FROM qlock_locks", "DELETE FROM qlock_requests", "DELETE FROM qlock_items", "COMMIT")...)
}

// OpenSnapshot has a transaction keep its view of the tables until end is called, as a backup does.
func (d Database) OpenSnapshot(tb testing.TB) (end func()) {
	tb.Helper()
	options := &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true}
	if d.Kind == SQLite {
		options = nil
	}
	tx, err := d.DB(tb).BeginTx(tb.Context(), options)
	expect.OK(tb, err)
	expect.OK(tb, tx.QueryRowContext(tb.Context(), "SELECT count(*) FROM qlock_requests").Scan(new(int)))
	return func() { _ = tx.Rollback() }
}

// Migrate creates the tables.
func (d Database) Migrate(ctx context.Context) error {
	db, err := d.open()
	if err != nil {
		return err
	}
	defer db.Close()
	switch d.Kind {
	case MariaDB:
		return mysql.Migrate(ctx, db)
	case SQLite:
		return sqlite.Migrate(ctx, db)
	default:
		return postgres.MigrateDB(ctx, db)
	}
}

// Open returns a backend on a pool of its own, of at most 4 connections.
func (d Database) Open() (_ core.Backend, closePool func(), _ error) {
	pool, err := d.openPool(4)
	return pool.Backend, pool.close, err
}

// Backend is Open for a test, whose end closes the pool.
func (d Database) Backend(tb testing.TB) core.Backend {
	tb.Helper()
	backend, closePool, err := d.Open()
	expect.OK(tb, err)
	tb.Cleanup(closePool)
	return backend
}

// Client returns a client on a pool of its own. Both are closed when the test ends.
func (d Database) Client(tb testing.TB, opts ...core.ClientOption) *core.Client {
	tb.Helper()
	return d.Pool(tb, 4).Client(tb, opts...)
}
