package postgres

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// run sends the statements as one simple query, which is one round trip.
func run(ctx context.Context, conn *pgconn.PgConn, statements []sqlstore.Statement) error {
	var query strings.Builder
	var scans []func(sqlstore.Row)
	for _, s := range statements {
		query.WriteString(s.SQL + ";")
		if s.Scan != nil || strings.HasPrefix(s.SQL, "SELECT") {
			scans = append(scans, s.Scan)
		}
	}
	results := conn.Exec(ctx, query.String())
	for results.NextResult() {
		rows := results.ResultReader()
		if len(rows.FieldDescriptions()) == 0 {
			continue
		}
		for rows.NextRow() && scans[0] != nil {
			row := make(sqlstore.Row, len(rows.Values()))
			for i, value := range rows.Values() {
				row[i] = string(value)
			}
			scans[0](row)
		}
		_, _ = rows.Close() // results has its error too
		scans = scans[1:]
	}
	return results.Close()
}

// onPool implements [sqlstore.Database] and [sqlstore.Notifier].
type onPool struct {
	dialect
	pool *pgxpool.Pool
}

type poolConn struct{ conn *pgxpool.Conn }

func (p onPool) Connect(ctx context.Context) (sqlstore.Conn, error) {
	conn, err := p.pool.Acquire(ctx)
	return poolConn{conn}, err
}

func (p onPool) IsPoolFull() bool {
	stat := p.pool.Stat()
	return stat.AcquiredConns() >= stat.MaxConns()
}

func (c poolConn) Run(ctx context.Context, statements []sqlstore.Statement) error {
	return run(ctx, c.conn.Conn().PgConn(), statements)
}

// Close leaves it to the pool to discard a connection that is broken or in a transaction.
func (c poolConn) Close(bool) { c.conn.Release() }

// channel needs no quoting, since a client's id is letters and digits.
func channel(client string) string { return "qlock_" + client }

func (onPool) Notify(client, message string) (sqlstore.Statement, bool) {
	const maxPayload = 7999
	return sqlstore.Statement{SQL: "SELECT pg_notify(" + literal(channel(client)) + ", " + literal(message) + ")"}, len(message) <= maxPayload
}

func (p onPool) Listen(ctx context.Context, client string, ready func(), hear func(string)) error {
	pooled, err := p.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
		defer cancel()
		_ = conn.PgConn().Exec(ctx, "UNLISTEN "+channel(client)).Close() // a pooler's connection outlives this one
		_ = conn.Close(ctx)
	}()
	if err := conn.PgConn().Exec(ctx, "LISTEN "+channel(client)).Close(); err != nil {
		return err
	}
	for ready(); ; {
		notification, err := conn.WaitForNotification(ctx)
		if err != nil {
			return err
		}
		if notification != nil && notification.Channel == channel(client) { // nil if the user's OnNotification took it
			hear(notification.Payload)
		}
	}
}

// onDB implements [sqlstore.Database].
type onDB struct {
	dialect
	db *sql.DB
}

type dbConn struct{ sqlstore.StdConn }

func (d onDB) Connect(ctx context.Context) (sqlstore.Conn, error) {
	conn, err := sqlstore.Connect(ctx, d.db)
	return dbConn{conn}, err
}

func (d onDB) IsPoolFull() bool { return sqlstore.IsPoolFull(d.db) }

// Run goes past database/sql if the driver is pgx, which would prepare every statement.
func (c dbConn) Run(ctx context.Context, statements []sqlstore.Statement) error {
	isPgx := false
	err := c.Raw(func(driverConn any) error {
		conn, ok := driverConn.(interface{ Conn() *pgx.Conn })
		if isPgx = ok; !ok {
			return nil
		}
		return run(ctx, conn.Conn().PgConn(), statements)
	})
	if isPgx || err != nil {
		return err
	}
	return c.StdConn.Run(ctx, statements)
}
