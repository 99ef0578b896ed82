package sqlstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/store"
)

// endTimeout bounds the end of a [Tx]. A commit can wait for a replica, or for the rival
// transaction that has written the same key.
const endTimeout = 10 * time.Second

var (
	// ErrRolledBack says that a [Tx] had ended before its time, and that nothing of it is kept.
	ErrRolledBack = errors.New("the transaction was rolled back by the handler, or a statement has failed in it")
	// ErrCommitted says that the application has committed a [Tx] itself.
	ErrCommitted = errors.New("the transaction was committed by the handler")

	// ErrTaken says that a [Tx] was not begun, since its key has got a value.
	ErrTaken = errors.New("the key has a value")

	errInTx = fmt.Errorf("%w: %s: take the lock outside the idempotency guard, or keep the locks in another file",
		store.ErrRefused, string(errInTxForNow))
)

const errInTxForNow = store.TransientError("SQLite has one writer, which is this request's own transaction")

// Tx is a transaction in which the application works, and which stores one value as it commits.
// It writes that last, so a process that has stalled keeps no other from the key.
type Tx struct {
	table  *Table
	conn   Conn
	driver DriverTx
	// mark is set at the start of a [sql.Tx]. The application can end one of those, and only the mark
	// then tells a commit from a rollback. Unless the database is a [Marker], it is the key of a row.
	// Writing that also makes the transaction SQLite's writer, which it could fail to become after a read.
	mark      string
	markIsRow bool
	freeSlot  func()

	ending sync.Once
	err    error

	mu    sync.Mutex
	ended bool
	atEnd []func(committed bool)
}

// txKey is the context key of the innermost Tx on a pool or, with nil, on any.
type txKey struct{ pool *Shared }

func isInTx(ctx context.Context, db Database) bool {
	tx, ok := ctx.Value(txKey{db.Shared()}).(*Tx)
	return ok && tx.whileOpen(func() {})
}

// isBlockedByTx reports whether a write for ctx would wait for the transaction that ctx belongs to.
func isBlockedByTx(ctx context.Context, db Database) bool { return isEmbedded(db) && isInTx(ctx, db) }

// AtEnd has f called when the [Tx] that ctx belongs to has ended, and reports false if there is none.
// If it is not known whether that was committed, f is told that it was not.
func AtEnd(ctx context.Context, f func(committed bool)) bool {
	tx, ok := ctx.Value(txKey{}).(*Tx)
	return ok && tx.whileOpen(func() { tx.atEnd = append(tx.atEnd, f) })
}

func (tx *Tx) whileOpen(f func()) (open bool) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if !tx.ended {
		f()
	}
	return !tx.ended
}

// Begin starts a transaction on a connection of the pool. ctx bounds only the wait for that. Where the
// transaction keeps all other writers out, it fails with [ErrTaken] if key has a row by then.
func (t *Table) Begin(ctx context.Context, key string) (*Tx, error) {
	db := t.sql.Database
	if isBlockedByTx(ctx, db) {
		return nil, errInTx
	}
	tx := &Tx{table: t, freeSlot: func() {}}
	if slots := txSlotsOf(db); !isInTx(ctx, db) { // an inner one would wait for the outer's slot
		select {
		case slots <- struct{}{}:
			tx.freeSlot = func() { <-slots }
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for a connection of the pool: %w", ctx.Err())
		}
	}
	err := WhileContended(ctx, db, func() error {
		return reconnecting(ctx, db, usual, func(route) error { return tx.begin(ctx, key) })
	})
	if err == nil {
		return tx, nil
	}
	if tx.freeSlot(); !errors.Is(err, ErrTaken) {
		err = t.explain(err)
	}
	return nil, err
}

func (tx *Tx) begin(ctx context.Context, key string) (err error) {
	t := tx.table
	if tx.conn, err = t.sql.Connect(ctx); err != nil {
		return err
	}
	if tx.driver, err = tx.conn.BeginTx(ctx); err != nil {
		tx.conn.Close(true)
		return err
	}
	if _, isStd := tx.driver.Handle().(*sql.Tx); isStd {
		err = tx.setMark(ctx)
	}
	if err == nil && t.HasOneWriter() {
		var rows int64
		if rows, err = tx.driver.Exec(ctx, "UPDATE "+t.name+" SET expires = expires WHERE id = "+t.id(key)); rows > 0 {
			err = ErrTaken
		}
	}
	if err != nil {
		tx.conn.Close(tx.driver.Rollback(ctx) != nil || isConnectionsFault(t.sql, err))
	}
	return err
}

// setMark avoids a row where it can. In PostgreSQL, writing one would take the transaction's snapshot
// before the handler has its locks, and would conflict with other marks under SERIALIZABLE.
func (tx *Tx) setMark(ctx context.Context) (err error) {
	t := tx.table
	if marker, ok := t.sql.Database.(Marker); ok {
		tx.mark = rand.Text()
		_, err = tx.driver.Exec(ctx, marker.Mark(tx.mark))
		return err
	}
	tx.mark, tx.markIsRow = "tx:"+rand.Text(), true
	_, err = tx.driver.Exec(ctx, t.insert(t.row(Put{tx.mark, Value{Head: "tx"}, time.Hour})))
	return err
}

// isMarkKept is called after the transaction's end.
func (tx *Tx) isMarkKept(ctx context.Context) (kept bool, _ error) {
	t := tx.table
	query := "SELECT 1 FROM " + t.name + " WHERE id = " + t.id(tx.mark)
	if marker, ok := t.sql.Database.(Marker); ok {
		query = "SELECT 1 WHERE " + marker.MarkValue() + " = '" + tx.mark + "'"
	}
	err := tx.conn.Run(ctx, []Statement{{SQL: query, Scan: func(Row) { kept = true }}})
	return kept, err
}

// Handle returns the transaction in its driver's type.
func (tx *Tx) Handle() any { return tx.driver.Handle() }

// Context returns the context for the work in the transaction.
func (tx *Tx) Context(ctx context.Context) context.Context {
	return context.WithValue(context.WithValue(ctx, txKey{}, tx), txKey{tx.table.sql.Shared()}, tx)
}

// Vacate deletes the row of a key if that has expired or has the given head. A [Tx] could not do so
// itself: in MySQL, the look for a row that is not there locks the gap, and deadlocks with other keys.
func (t *Table) Vacate(ctx context.Context, key, head string) error {
	condition := "id = " + t.id(key) + " AND (head = " + t.sql.text(head) + " OR " + t.isExpired() + ")"
	found, err := t.query(ctx, t.sql.text(""), condition)
	if len(found) == 0 {
		return err
	}
	return t.remove(ctx, condition)
}

// Commit stores a value, unless p is nil, and commits. It fails if the key has a row. After an error
// other than [ErrRolledBack] and [ErrCommitted], only that row tells whether the commit was made.
func (tx *Tx) Commit(ctx context.Context, p *Put) error {
	return tx.end(ctx, func(ctx context.Context) error {
		if err := tx.store(ctx, p); err != nil {
			return err
		}
		return tx.driver.Commit(ctx)
	})
}

// store turns the mark, if that is a row, into the value's row.
func (tx *Tx) store(ctx context.Context, p *Put) error {
	t, b := tx.table, tx.table.sql
	var statement string
	switch isMark := " WHERE id = " + t.id(tx.mark); {
	case !tx.markIsRow && p == nil:
		return nil
	case !tx.markIsRow:
		statement = t.insert(t.row(*p))
	case p == nil:
		statement = "DELETE FROM " + t.name + isMark
	default:
		statement = "UPDATE " + t.name + " SET id = " + t.id(p.Key) + ", expires = " + t.expiry(p.Life) +
			", head = " + b.text(p.Head) + ", body = " + b.text(string(p.Body)) + isMark
	}
	changed, err := tx.driver.Exec(ctx, statement)
	if err == nil && changed == 0 { // MySQL rolls back after a deadlock, and goes on in a new transaction
		return ErrRolledBack
	}
	return err
}

// Rollback ends the transaction, and returns [ErrCommitted] if it comes too late. After an earlier
// end it does nothing else.
func (tx *Tx) Rollback(ctx context.Context) error {
	if err := tx.end(ctx, func(context.Context) error { return ErrRolledBack }); errors.Is(err, ErrCommitted) {
		return err
	}
	return nil
}

// end runs commit, and rolls back if that fails. It does so once, even if ctx has ended.
func (tx *Tx) end(ctx context.Context, commit func(context.Context) error) error {
	tx.ending.Do(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
		defer cancel()
		_, tx.err = bounded.Call(ctx, func() (struct{}, error) { // some drivers' commits ignore their context
			defer tx.freeSlot()
			if err := commit(ctx); err != nil {
				return struct{}{}, tx.abort(ctx, err)
			}
			tx.conn.Close(false)
			return struct{}{}, nil
		})
		tx.whileOpen(func() { tx.ended = true })
		for _, f := range tx.atEnd {
			f(tx.err == nil || errors.Is(tx.err, ErrCommitted))
		}
	})
	return tx.err
}

// abort rolls back after a failure, and returns what that means.
func (tx *Tx) abort(ctx context.Context, cause error) error {
	t := tx.table
	isOver := func(err error) bool { return errors.Is(err, sql.ErrTxDone) || classify(t.sql, err) == Aborted }
	committed, err := false, tx.driver.Rollback(ctx)
	if err != nil && isOver(err) {
		err = nil
	}
	if err == nil && tx.mark != "" {
		committed, err = tx.isMarkKept(ctx)
	}
	tx.conn.Close(err != nil || isConnectionsFault(t.sql, cause))
	switch {
	case committed:
		return ErrCommitted
	case errors.Is(cause, ErrRolledBack), isOver(cause):
		return cmp.Or(t.explain(err), ErrRolledBack)
	default:
		return t.explain(cause)
	}
}
