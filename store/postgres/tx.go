package postgres

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// driverTx implements [sqlstore.DriverTx].
type driverTx struct {
	tx     pgx.Tx
	handle *handle
}

func beginTx(ctx context.Context, conn *pgx.Conn) (sqlstore.DriverTx, error) {
	tx, err := conn.Begin(ctx)
	return driverTx{tx, &handle{Tx: tx}}, err
}

func (t driverTx) Handle() any { return t.handle }

func (t driverTx) Exec(ctx context.Context, statement string) (int64, error) {
	tag, err := t.tx.Exec(ctx, statement)
	return tag.RowsAffected(), err
}

func (t driverTx) Commit(ctx context.Context) error { return t.tx.Commit(ctx) }

func (t driverTx) Rollback(ctx context.Context) error { return t.tx.Rollback(ctx) }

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
