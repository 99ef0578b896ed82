package postgres

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// pgxConn implements [sqlstore.Conn] and [sqlstore.Preparer].
type pgxConn struct {
	conn  *pgx.Conn
	close func(discard bool)
}

func (c pgxConn) Close(discard bool) { c.close(discard) }

func (c pgxConn) QueryRow(ctx context.Context, query string, parameter []byte, into ...any) (bool, error) {
	if err := c.conn.QueryRow(ctx, query, parameter).Scan(into...); !errors.Is(err, pgx.ErrNoRows) {
		return true, err
	}
	return true, nil
}

// Run sends the statements as one simple query, which is one round trip.
func (c pgxConn) Run(ctx context.Context, statements []sqlstore.Statement) error {
	var query strings.Builder
	var scans []func(sqlstore.Row)
	for _, s := range statements {
		query.WriteString(s.SQL + ";")
		if s.Scan != nil || strings.HasPrefix(s.SQL, "SELECT") {
			scans = append(scans, s.Scan)
		}
	}
	results := c.conn.PgConn().Exec(ctx, query.String())
	for results.NextResult() {
		rows := results.ResultReader()
		if len(rows.FieldDescriptions()) == 0 {
			continue
		}
		for rows.NextRow() && scans[0] != nil {
			scans[0](slicex.Map(rows.Values(), func(value []byte) string { return string(value) }))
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

func (p onPool) Connect(ctx context.Context) (sqlstore.Conn, error) {
	pooled, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return pgxConn{pooled.Conn(), func(discard bool) {
		if discard {
			hangUp(pooled.Conn())
		}
		pooled.Release()
	}}, nil
}

// IsPoolFull counts the connections that are being made too, as after a cancelled query.
func (p onPool) IsPoolFull() bool {
	stat := p.pool.Stat()
	return stat.TotalConns()-stat.IdleConns() >= stat.MaxConns()
}

func (p onPool) PoolSize() int { return int(p.pool.Stat().MaxConns()) }

func (p onPool) Shared() *sqlstore.Shared { return sqlstore.SharedBy(p.pool) }

// hangUpTimeout bounds the last words to a server, which may not be listening.
const hangUpTimeout = 250 * time.Millisecond

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
	defer cancel()
	_ = conn.Close(ctx)
}

func (p onPool) Dial(ctx context.Context) (sqlstore.Conn, error) { return p.dial(ctx) }

// dial goes through a pool for the one connection, so that all of the user's hooks run.
func (p onPool) dial(ctx context.Context) (pgxConn, error) {
	config := p.pool.Config()
	config.MinConns, config.MinIdleConns = 0, 0
	config.BeforeConnect, config.AfterConnect = sqlstore.WatchHook(config.BeforeConnect), sqlstore.WatchHook(config.AfterConnect)
	own, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return pgxConn{}, err
	}
	defer own.Close()
	pooled, err := own.Acquire(ctx)
	if err != nil {
		return pgxConn{}, err
	}
	conn := pooled.Hijack()
	return pgxConn{conn, func(bool) {
		if config.BeforeClose != nil {
			config.BeforeClose(conn)
		}
		hangUp(conn)
	}}, nil
}

// channel needs no quoting, since a client's id is letters and digits.
func channel(client string) string { return "qlock_" + client }

func (onPool) Notify(client, message string) (sqlstore.Statement, bool) {
	const maxPayload = 7999
	return sqlstore.Statement{SQL: "SELECT pg_notify(" + literal(channel(client)) + ", " + literal(message) + ")"}, len(message) <= maxPayload
}

func (p onPool) Listen(ctx context.Context, client string, ready func(), hear func(string)) error {
	own, err := p.dial(ctx)
	if err != nil {
		return err
	}
	conn := own.conn
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), hangUpTimeout)
		defer cancel()
		_ = conn.PgConn().Exec(ctx, "UNLISTEN "+channel(client)).Close() // a pooler's connection outlives this one
		own.Close(true)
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
	std sqlstore.StdPool
}

type dbConn struct{ sqlstore.StdConn }

func (d onDB) Connect(ctx context.Context) (sqlstore.Conn, error) {
	conn, err := d.std.Connect(ctx)
	return dbConn{conn}, err
}

func (d onDB) Dial(ctx context.Context) (sqlstore.Conn, error) {
	if behind, ok := d.poolBehind(); ok {
		return behind.Dial(ctx)
	}
	conn, err := d.std.Dial(ctx)
	return dbConn{conn}, err
}

func (d onDB) IsPoolFull() bool {
	behind, ok := d.poolBehind()
	return ok && behind.IsPoolFull() || d.std.IsPoolFull()
}

func (d onDB) PoolSize() int {
	size := d.std.PoolSize()
	if behind, ok := d.poolBehind(); ok && (size == 0 || behind.PoolSize() < size) {
		return behind.PoolSize()
	}
	return size
}

func (d onDB) Shared() *sqlstore.Shared {
	if behind, ok := d.poolBehind(); ok {
		return behind.Shared()
	}
	return d.std.Shared()
}

// poolBehind returns the pgx pool of a database from stdlib.OpenDBFromPool. Its connector makes
// no connections but waits for that pool, which would pass for a silent server.
func (d onDB) poolBehind() (onPool, bool) {
	connector := reflect.Indirect(reflect.ValueOf(sqlstore.Connector(d.std.DB)))
	if connector.Kind() != reflect.Struct {
		return onPool{}, false
	}
	field := connector.FieldByName("pool")
	if !field.IsValid() || field.Type() != reflect.TypeFor[*pgxpool.Pool]() || field.IsNil() {
		return onPool{}, false
	}
	return onPool{d.dialect, (*pgxpool.Pool)(field.UnsafePointer())}, true
}

// Run goes past database/sql if the driver is pgx, which would prepare every statement.
func (c dbConn) Run(ctx context.Context, statements []sqlstore.Statement) error {
	if isPgx, err := c.onPgx(func(conn pgxConn) error { return conn.Run(ctx, statements) }); isPgx || err != nil {
		return err
	}
	return c.StdConn.Run(ctx, statements)
}

func (c dbConn) QueryRow(ctx context.Context, query string, parameter []byte, into ...any) (bool, error) {
	return c.onPgx(func(conn pgxConn) error {
		_, err := conn.QueryRow(ctx, query, parameter, into...)
		return err
	})
}

// onPgx calls f if the driver is pgx.
func (c dbConn) onPgx(f func(pgxConn) error) (isPgx bool, err error) {
	err = c.Raw(func(driverConn any) error {
		conn, ok := driverConn.(interface{ Conn() *pgx.Conn })
		if isPgx = ok; !ok {
			return nil
		}
		return f(pgxConn{conn: conn.Conn()})
	})
	return isPgx, err
}
