package sqlstore

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// Connect takes a connection from db.
func Connect(ctx context.Context, db *sql.DB) (StdConn, error) {
	conn, err := db.Conn(ctx)
	return StdConn{conn}, err
}

// StdConn is a [Conn] of database/sql, which makes a round trip for each statement.
type StdConn struct{ *sql.Conn }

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
	if err != nil {
		return err
	}
	return rows.Err()
}

// Close implements [Conn].
func (c StdConn) Close(discard bool) {
	if discard {
		_ = c.Raw(func(any) error { return driver.ErrBadConn }) // the only way to keep it out of the pool
	}
	_ = c.Conn.Close()
}

// IsPoolFull is [Database.IsPoolFull] for db.
func IsPoolFull(db *sql.DB) bool {
	stats := db.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}
