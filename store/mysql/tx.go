package mysql

import (
	"context"
	"database/sql"
	"errors"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// BeginTx turns autocommit off. After a deadlock the server rolls back and goes on, and a statement
// that the application repeats would otherwise be committed by itself.
func (c conn) BeginTx(ctx context.Context) (sqlstore.DriverTx, error) {
	if _, err := c.ExecContext(ctx, "SET autocommit = 0"); err != nil {
		return nil, err
	}
	tx, err := c.StdConn.BeginTx(ctx)
	return driverTx{tx, c}, err
}

// driverTx turns autocommit on again. A commit that fails is followed by a rollback.
type driverTx struct {
	sqlstore.DriverTx
	conn conn
}

func (t driverTx) Commit(ctx context.Context) error {
	if err := t.DriverTx.Commit(ctx); err != nil {
		return err
	}
	return t.restore(ctx)
}

func (t driverTx) Rollback(ctx context.Context) error {
	if err := t.DriverTx.Rollback(ctx); err != nil && !errors.Is(err, sql.ErrTxDone) {
		return err
	}
	return t.restore(ctx)
}

func (t driverTx) restore(ctx context.Context) error {
	_, err := t.conn.ExecContext(ctx, "SET autocommit = 1")
	return err
}
