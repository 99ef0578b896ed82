package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// dialect implements [sqlstore.Database] and [sqlstore.Embedded].
type dialect struct{ sqlstore.StdPool }

func newDialect(db *sql.DB) dialect { return dialect{sqlstore.StdPool{DB: db}} }

type conn struct {
	sqlstore.StdConn
	turn <-chan struct{} // nil outside the pool
}

func (d dialect) Connect(ctx context.Context) (sqlstore.Conn, error) {
	turn := d.Shared().Turn
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	std, err := d.StdPool.Connect(ctx)
	if err != nil {
		<-turn
	}
	return conn{std, turn}, err
}

// Dial fails for a database in memory, of which another connection would get an empty one.
func (d dialect) Dial(ctx context.Context) (sqlstore.Conn, error) {
	std, err := d.StdPool.Dial(ctx)
	if err != nil {
		return nil, err
	}
	var file string
	scan := func(row sqlstore.Row) { file = cmp.Or(file, row[2]) }
	if err := std.Run(ctx, []sqlstore.Statement{{SQL: "PRAGMA database_list", Scan: scan}}); err != nil || file == "" {
		std.Close(true)
		return nil, cmp.Or[error](err, sqlstore.ErrNoSpare)
	}
	return conn{StdConn: std}, nil
}

// Run lets its statements finish. They wait for no network, and drivers differ in what
// an interrupted one leaves behind.
func (c conn) Run(ctx context.Context, statements []sqlstore.Statement) error {
	return c.StdConn.Run(context.WithoutCancel(ctx), statements)
}

// Close keeps even a connection whose rollback failed, since that only means that it was in
// no transaction. It may be all that there is of a database in memory.
func (c conn) Close(discard bool) {
	if discard {
		_, _ = c.ExecContext(context.Background(), "ROLLBACK")
	}
	c.StdConn.Close(false)
	if c.turn != nil {
		<-c.turn
	}
}

func (dialect) IsEmbedded() {}

func (dialect) Name() string { return "SQLite" }

func (dialect) Table(name string) string { return name }

func (dialect) Indexed(table, _ string) string { return table }

func (dialect) Bytes(hex string) string { return "X'" + hex + "'" }

func (dialect) Hex(column string) string { return "hex(" + column + ")" }

func (dialect) Upsert(key string, columns ...string) string { return sqlstore.OnConflict(key, columns) }

func (dialect) Delete(table string) string { return "DELETE FROM " + table }

// Now is empty, since SQLite reads this machine's clock too, but only to a millisecond.
func (dialect) Now() string { return "" }

// ReadOnly is 0, since another connection would lead to the same file.
func (dialect) ReadOnly() string { return "0" }

func (dialect) Begin(time.Duration) []sqlstore.Statement {
	return []sqlstore.Statement{{SQL: "BEGIN IMMEDIATE"}}
}

// Lock has nothing to do, since the transaction has the whole file.
func (dialect) Lock(names []string, _ time.Duration, got func(int)) []sqlstore.Statement {
	for i := range names {
		got(i)
	}
	return nil
}

func (dialect) End(verb string) []sqlstore.Statement { return []sqlstore.Statement{{SQL: verb}} }

// Classify goes by SQLite's own texts, so that no driver is imported. No error is an outage:
// a file that this process cannot use may be serving others.
func (dialect) Classify(err error) sqlstore.Failure {
	switch text := err.Error(); {
	case strings.Contains(text, "is locked"):
		return sqlstore.Contention
	case strings.Contains(text, "no such table"):
		return sqlstore.NoSchema
	case strings.Contains(text, "is full"), strings.Contains(text, "is closed"):
		return sqlstore.Exhaustion
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return sqlstore.Exhaustion
	default:
		return sqlstore.Refusal
	}
}

func (dialect) Settings() string {
	return `SELECT sqlite_version(), journal_mode, query_only,
		(SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'qlock_*' AND name NOT GLOB 'sqlite_*'),
		synchronous FROM pragma_journal_mode, pragma_query_only, pragma_synchronous`
}

func (dialect) Examine(settings []sqlstore.Row) []store.Finding {
	row := settings[0]
	return []store.Finding{
		{Topic: "version", Detail: "SQLite " + row[0]},
		sqlstore.Verdict("journal", row[1] != "wal", "the file is in WAL mode", "the journal mode is "+row[1]+", so readers hold up writers: set it to WAL"),
		sqlstore.Verdict("writes", row[2] != "0", "the connection may write", "the connection is read-only, and cannot hold locks"),
		sqlstore.Verdict("durability", row[4] == "0", "a loss of power cannot damage the file", "synchronous is OFF, so a loss of power can damage the file"),
		sqlstore.Verdict("sharing", row[3] != "0", "the locks have the file to themselves",
			"the file has other tables, and a long transaction on those costs every client its leases: give the locks a file of their own"),
	}
}
