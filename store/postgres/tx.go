package postgres

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// driverTx implements [sqlstore.DriverTx].
type driverTx struct {
	pgx.Tx
	handle *handle
}

func (c pgxConn) BeginTx(ctx context.Context) (sqlstore.DriverTx, error) {
	tx, err := c.conn.Begin(ctx)
	return driverTx{tx, &handle{Tx: tx}}, err
}

func (t driverTx) Handle() any { return t.handle }

func (t driverTx) Exec(ctx context.Context, statement string) (int64, error) {
	tag, err := t.Tx.Exec(ctx, statement)
	return tag.RowsAffected(), err
}

// handle is the transaction as the application has it. Code that is used to ending its own
// transaction must not commit before the reply is stored. So its Commit commits nothing, and only
// keeps a deferred Rollback from undoing the work.
type handle struct {
	pgx.Tx
	committed atomic.Bool
}

func (h *handle) Commit(context.Context) error {
	if h.committed.Swap(true) {
		return pgx.ErrTxClosed
	}
	return nil
}

func (h *handle) Rollback(ctx context.Context) error {
	if h.committed.Load() {
		return pgx.ErrTxClosed
	}
	return h.Tx.Rollback(ctx)
}
