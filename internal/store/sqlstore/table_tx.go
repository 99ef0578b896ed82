package sqlstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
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

	errInTx = fmt.Errorf("%w: SQLite has one writer, which is this request's own transaction: "+
		"take the lock outside the idempotency guard, or keep locks and caches in another file", store.ErrRefused)
)

// Tx is a transaction in which the application works, and which stores one value as it commits.
// It writes that last, so a process that has stalled keeps no other from the key.
type Tx struct {
	table  *Table
	conn   Conn
	driver DriverTx
	// marker is the key of a row that the transaction has written first, if it is a [sql.Tx]. The
	// application can end one of those, and only this row tells a commit from a rollback. Writing it
	// also makes the transaction SQLite's writer, which it could fail to become after a read.
	marker   string
	freeSlot func()

	ending sync.Once
	ended  atomic.Bool
	err    error
}

// txKey is the context key of a Tx, by its table or, for an embedded database, its pool.
type txKey struct{ owner any }

func keyOf(db Database, t *Table) txKey {
	if embedded, ok := db.(Embedded); ok {
		return txKey{embedded.Pool()}
	}
	return txKey{t}
}

func isInTx(ctx context.Context, key txKey) bool {
	tx, ok := ctx.Value(key).(*Tx)
	return ok && !tx.ended.Load()
}

// isBlockedByTx reports whether a write for ctx would wait for the transaction that ctx belongs to.
func isBlockedByTx(ctx context.Context, db Database) bool {
	_, embedded := db.(Embedded)
	return embedded && isInTx(ctx, keyOf(db, nil))
}

// newTxSlots leaves one connection of the pool to the rest of the application. Otherwise handlers
// that each have a transaction, and want the pool too, would wait for each other for good.
func newTxSlots(db Database) chan struct{} {
	if _, embedded := db.(Embedded); embedded {
		return make(chan struct{}, 1)
	} else if size := db.PoolSize(); size > 0 {
		return make(chan struct{}, max(size-1, 1))
	}
	return nil
}

// Begin starts a transaction on a connection of the pool. ctx bounds only the wait for that.
func (t *Table) Begin(ctx context.Context) (*Tx, error) {
	if isBlockedByTx(ctx, t.sql.Database) {
		return nil, errInTx
	}
	tx := &Tx{table: t, freeSlot: func() {}}
	if t.txSlots != nil && !isInTx(ctx, keyOf(t.sql.Database, t)) { // an inner one would wait for the outer's slot
		select {
		case t.txSlots <- struct{}{}:
			tx.freeSlot = func() { <-t.txSlots }
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for a connection of the pool: %w", ctx.Err())
		}
	}
	err := whileContended(ctx, t.sql, func() error {
		return reconnecting(ctx, t.sql, usual, func(route) error { return tx.begin(ctx) })
	})
	if err != nil {
		tx.freeSlot()
		return nil, t.explain(err)
	}
	return tx, nil
}

func (tx *Tx) begin(ctx context.Context) (err error) {
	t := tx.table
	if tx.conn, err = t.sql.Connect(ctx); err != nil {
		return err
	}
	if tx.driver, err = tx.conn.BeginTx(ctx); err != nil {
		tx.conn.Close(true)
		return err
	}
	if _, needsMarker := tx.driver.Handle().(*sql.Tx); needsMarker {
		tx.marker = "tx:" + rand.Text()
		_, err = tx.driver.Exec(ctx, t.insert(t.row(Put{tx.marker, Value{Head: "tx"}, time.Hour})))
	}
	if err != nil {
		tx.conn.Close(tx.driver.Rollback(ctx) != nil || isConnectionsFault(t.sql, err))
	}
	return err
}

// Handle returns the transaction in its driver's type.
func (tx *Tx) Handle() any { return tx.driver.Handle() }

// Context returns the context for the work in the transaction.
func (tx *Tx) Context(ctx context.Context) context.Context {
	return context.WithValue(ctx, keyOf(tx.table.sql.Database, tx.table), tx)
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

// store turns the marker, if there is one, into the value's row.
func (tx *Tx) store(ctx context.Context, p *Put) error {
	t, b := tx.table, tx.table.sql
	var statement string
	switch isMarker := " WHERE id = " + t.id(tx.marker); {
	case tx.marker == "" && p == nil:
		return nil
	case tx.marker == "":
		statement = t.insert(t.row(*p))
	case p == nil:
		statement = "DELETE FROM " + t.name + isMarker
	default:
		statement = "UPDATE " + t.name + " SET id = " + t.id(p.Key) + ", expires = " + t.expiry(p.Life) +
			", head = " + b.text(p.Head) + ", body = " + b.text(string(p.Body)) + isMarker
	}
	changed, err := tx.driver.Exec(ctx, statement)
	if err == nil && changed == 0 { // MySQL rolls back after a deadlock, and goes on outside a transaction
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
			defer tx.ended.Store(true)
			if err := commit(ctx); err != nil {
				return struct{}{}, tx.abort(ctx, err)
			}
			tx.conn.Close(false)
			return struct{}{}, nil
		})
	})
	return tx.err
}

// abort rolls back after a failure, and returns what that means.
func (tx *Tx) abort(ctx context.Context, cause error) error {
	t := tx.table
	isOver := func(err error) bool { return errors.Is(err, sql.ErrTxDone) || classify(t.sql, err) == Aborted }
	var found map[string]Value
	err := tx.driver.Rollback(ctx)
	if err != nil && isOver(err) {
		err = nil
	}
	if err == nil && tx.marker != "" {
		found, err = t.queryOn(ctx, tx.conn, fresh, "body", "id = "+t.id(tx.marker))
	}
	tx.conn.Close(err != nil || isConnectionsFault(t.sql, cause))
	switch {
	case len(found) > 0:
		return ErrCommitted
	case errors.Is(cause, ErrRolledBack), isOver(cause):
		return cmp.Or(t.explain(err), ErrRolledBack)
	default:
		return t.explain(cause)
	}
}
