package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/bounded"
)

// A LockOption changes how an advisory lock is taken.
type LockOption func(*advisory)

// Shared takes the lock as a reader, beside any other readers. By default it is exclusive.
func Shared() LockOption { return func(a *advisory) { a.mode = "_shared" } }

// LockTx waits for an advisory lock, which is freed when tx ends. If ctx ends first, it
// returns the context's error, and tx goes on without the lock.
//
// Above READ COMMITTED it fails with [core.ErrInvalid]. Such a transaction reads the database
// as it was before the wait, and so would miss what the last holder wrote. Call [LockConn]
// before it begins.
func LockTx(ctx context.Context, tx pgx.Tx, key Key, opts ...LockOption) error {
	return inTx(tx, key, opts).lock(ctx)
}

// TryLockTx is [LockTx] that fails with [core.ErrBusy] rather than wait.
func TryLockTx(ctx context.Context, tx pgx.Tx, key Key, opts ...LockOption) error {
	return inTx(tx, key, opts).try(ctx)
}

// LockConn waits for an advisory lock, which lasts until [UnlockConn] or the connection's
// end. If ctx ends first, it returns the context's error, and conn goes on without the lock.
//
// Outside a transaction it rejoins the server's queue about twice a second, so that the holder
// can build an index concurrently. Inside one, the isolation level must suit [LockTx].
//
// Unlock it before conn goes back to a pool. Behind a pooler in transaction mode, such a lock
// stays with a connection that others use, and so excludes nobody: use [LockTx] there.
func LockConn(ctx context.Context, conn *pgx.Conn, key Key, opts ...LockOption) error {
	return newAdvisory(conn, key, opts).lock(ctx)
}

// TryLockConn is [LockConn] that fails with [core.ErrBusy] rather than wait.
func TryLockConn(ctx context.Context, conn *pgx.Conn, key Key, opts ...LockOption) error {
	return newAdvisory(conn, key, opts).try(ctx)
}

// UnlockConn undoes one LockConn with the same options, even if ctx has ended. It fails with
// [core.ErrLost] if conn does not hold that lock.
func UnlockConn(ctx context.Context, conn *pgx.Conn, key Key, opts ...LockOption) error {
	a := newAdvisory(conn, key, opts)
	var held bool
	if err := a.ask(ctx, "SELECT "+a.call("pg_advisory_unlock"), &held); err != nil || held {
		return err
	}
	return fmt.Errorf("%w: the connection does not hold the advisory lock %v", core.ErrLost, key)
}

const (
	// cancelGap is the pause between two requests to cancel a wait.
	cancelGap = 50 * time.Millisecond
	// hungTimeout is how long after its context's end a query is given up, with its connection.
	hungTimeout = time.Second
)

// advisory is one call for an advisory lock.
type advisory struct {
	conn        *pgconn.PgConn
	querier     querier
	key         Key
	scope, mode string // as in the names of PostgreSQL's functions
}

// querier is a connection or a transaction. Only the latter knows whether it has ended, and
// its connection may be another's by then.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

func inTx(tx pgx.Tx, key Key, opts []LockOption) advisory {
	a := newAdvisory(tx.Conn(), key, opts)
	a.querier, a.scope = tx, "_xact"
	return a
}

func newAdvisory(conn *pgx.Conn, key Key, opts []LockOption) advisory {
	a := advisory{conn: conn.PgConn(), querier: conn, key: key}
	for _, opt := range opts {
		opt(&a)
	}
	return a
}

func (a advisory) call(function string) string {
	return function + a.mode + "(" + a.key.String() + ")"
}

// patiently runs a query with a context that outlasts ctx, since pgx closes the connection
// of one that it interrupts.
func patiently(ctx context.Context, query func(context.Context) error) error {
	patient, cancel := bounded.Outlast(ctx, hungTimeout)
	defer cancel()
	err := query(patient)
	if err != nil && patient.Err() != nil {
		return errors.Join(ctx.Err(), errors.New("qlock: PostgreSQL did not answer, so the connection was closed"))
	}
	return err
}

func (a advisory) exec(ctx context.Context, sql string) error {
	return patiently(ctx, func(ctx context.Context) error { return a.conn.Exec(ctx, sql).Close() })
}

func (a advisory) ask(ctx context.Context, sql string, results ...any) error {
	return patiently(ctx, func(ctx context.Context) error {
		return a.querier.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(results...)
	})
}

func (a advisory) isInTx() bool { return a.scope != "" || a.conn.TxStatus() != 'I' }

func (a advisory) try(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Even a try has taken its snapshot before it gets the lock.
	query := fmt.Sprintf("SELECT upper(level), CASE WHEN level LIKE 'read %%' OR %t THEN %s END "+
		"FROM current_setting('transaction_isolation') AS level", !a.isInTx(), a.call("pg_try_advisory"+a.scope+"_lock"))
	var level string
	var got *bool
	switch err := a.ask(ctx, query, &level, &got); {
	case err != nil:
		return err
	case got == nil:
		return fmt.Errorf("%w: a %s transaction would miss what the last holder of the advisory lock wrote: "+
			"use READ COMMITTED, or call LockConn before the transaction begins", core.ErrInvalid, level)
	case !*got:
		return fmt.Errorf("%w: the advisory lock %v is held by another session", core.ErrBusy, a.key)
	default:
		return nil
	}
}

// lock waits in the server's own queue, and cancels the wait there when ctx ends.
func (a advisory) lock(ctx context.Context) error {
	if err := a.try(ctx); !errors.Is(err, core.ErrBusy) {
		return err
	}
	wait := a.waitInSlices
	if a.isInTx() {
		wait = a.waitInTx
	}
	err := wait(ctx)
	// The try has failed, so a lock that the session holds now is from a grant that raced with the error.
	if err != nil && a.scope == "" && !a.conn.IsClosed() && a.conn.TxStatus() != 'E' {
		return errors.Join(err, a.exec(ctx, "SELECT "+a.call("pg_advisory_unlock")))
	}
	return err
}

// waitInTx waits under a savepoint, without which an error would abort the transaction.
func (a advisory) waitInTx(ctx context.Context) error {
	if err := a.exec(ctx, "SAVEPOINT qlock_wait"); err != nil {
		return err
	}
	switch err := a.wait(ctx, "SELECT "+a.call("pg_advisory"+a.scope+"_lock")); {
	case a.conn.IsClosed():
		return err
	case err == nil:
		return a.exec(ctx, "RELEASE SAVEPOINT qlock_wait")
	default: // this also frees a transaction's lock whose grant raced with the error
		return errors.Join(err, a.exec(ctx, "ROLLBACK TO SAVEPOINT qlock_wait; RELEASE SAVEPOINT qlock_wait"))
	}
}

// wait runs sql, and sends a cancel request when ctx ends. Cancelling it through pgx would close
// the connection. A request can overtake its query, so it is repeated.
func (a advisory) wait(ctx context.Context, sql string) error {
	answered, cancelled := make(chan struct{}), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		defer close(cancelled)
		for {
			brief, cancel := context.WithTimeout(context.Background(), hungTimeout)
			_ = a.conn.CancelRequest(brief) // if none gets through, exec gives up
			cancel()
			select {
			case <-answered:
				return
			case <-time.After(cancelGap):
			}
		}
	})
	err := a.exec(ctx, sql)
	if close(answered); !stop() {
		<-cancelled // or it could hit the caller's next query
	}
	if sqlState(err) == queryCanceled && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
