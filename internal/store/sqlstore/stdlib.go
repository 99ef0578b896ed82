package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"reflect"

	"github.com/queuedlock/qlock/internal/store"
)

// ErrNoSpare is the error of a [Database.Dial] that cannot make connections outside the pool.
const ErrNoSpare = store.TransientError("no connection can be made outside the pool")

// StdPool is the part of a [Database] that is the same for every pool of database/sql.
type StdPool struct{ DB *sql.DB }

// Connect is [Database.Connect], for a dialect to wrap.
func (p StdPool) Connect(ctx context.Context) (StdConn, error) {
	conn, err := p.DB.Conn(ctx)
	return StdConn{Conn: conn}, err
}

// IsPoolFull implements [Database].
func (p StdPool) IsPoolFull() bool {
	stats := p.DB.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

// PoolSize implements [Database].
func (p StdPool) PoolSize() int { return p.DB.Stats().MaxOpenConnections }

// Shared implements [Database].
func (p StdPool) Shared() *Shared { return SharedBy(p.DB) }

// Connector returns what db makes its connections with, or nil. database/sql has no call for
// that, and the ways without it do harm: keeping one of the pool's connections can deadlock
// the application, and raising the pool's limit lets the application exceed it.
func Connector(db *sql.DB) driver.Connector {
	field := reflect.ValueOf(db).Elem().FieldByName("connector") // which never changes
	if !field.IsValid() || field.Type() != reflect.TypeFor[driver.Connector]() {
		return nil
	}
	return *(*driver.Connector)(field.Addr().UnsafePointer())
}

// Dial is [Database.Dial], for a dialect to wrap.
func (p StdPool) Dial(ctx context.Context) (StdConn, error) {
	connector := Connector(p.DB)
	if connector == nil {
		return StdConn{}, ErrNoSpare
	}
	own := sql.OpenDB(struct{ driver.Connector }{watched(connector)}) // which hides the connector's Close
	conn, err := own.Conn(ctx)
	if err != nil {
		_ = own.Close()
	}
	return StdConn{conn, own}, err
}

// StdConn is a [Conn] of database/sql, which makes a round trip for each statement.
type StdConn struct {
	*sql.Conn
	own *sql.DB // the pool that was made for it alone, if any
}

// Run implements [Conn].
func (c StdConn) Run(ctx context.Context, statements []Statement) error {
	for _, s := range statements {
		if err := c.run(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (c StdConn) run(ctx context.Context, s Statement) error {
	if s.Scan == nil {
		_, err := c.ExecContext(ctx, s.SQL)
		return err
	}
	rows, err := c.QueryContext(ctx, s.SQL)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	for err == nil && rows.Next() {
		row, targets := make(Row, len(columns)), make([]any, len(columns))
		for i := range row {
			targets[i] = &row[i]
		}
		if err = rows.Scan(targets...); err == nil {
			s.Scan(row)
		}
	}
	return cmp.Or(err, rows.Err())
}

// BeginTx implements [Conn].
func (c StdConn) BeginTx(ctx context.Context) (DriverTx, error) {
	life, end := context.WithCancel(context.WithoutCancel(ctx)) // database/sql rolls back at its end
	defer context.AfterFunc(ctx, end)()
	tx, err := c.Conn.BeginTx(life, nil)
	if err != nil {
		end()
		return nil, err
	}
	return stdTx{tx, end}, nil
}

// stdTx is a [DriverTx] of database/sql.
type stdTx struct {
	tx  *sql.Tx
	end context.CancelFunc
}

func (t stdTx) Handle() any { return t.tx }

func (t stdTx) Exec(ctx context.Context, statement string) (int64, error) {
	result, err := t.tx.ExecContext(ctx, statement)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (t stdTx) Commit(ctx context.Context) error { return t.finish(ctx, t.tx.Commit) }

func (t stdTx) Rollback(ctx context.Context) error { return t.finish(ctx, t.tx.Rollback) }

func (t stdTx) finish(ctx context.Context, how func() error) error {
	defer t.end()
	defer context.AfterFunc(ctx, t.end)()
	return how()
}

// Close implements [Conn].
func (c StdConn) Close(discard bool) {
	if discard {
		_ = c.Raw(func(any) error { return driver.ErrBadConn }) // the only way to keep it out of the pool
	}
	_ = c.Conn.Close()
	if c.own != nil {
		_ = c.own.Close()
	}
}
