package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
	"github.com/queuedlock/qlock/middleware/internal/httpx"
)

// Under WithTransaction no record says that a request has started. Its one record is inserted
// just before the commit, and the table's primary key fails any second attempt that gets so far.

// beginTimeout bounds the wait for a transaction's connection.
const beginTimeout = time.Minute

var (
	errLockEnded = errors.New("a lock of the request ended before the commit")
	errNotStored = errors.New("the handler's status is a success, but WithStoredStatuses leaves it out, which rolls back")
)

// Tx returns the transaction that [WithTransaction] has begun for the request that ctx belongs to.
// T is pgx.Tx for a backend on a pgx pool, and *sql.Tx for any other. It reports false if there is
// no transaction, or if that has another type.
//
// The guard ends the transaction, by the handler's status. Do not commit it or roll it back.
func Tx[T any](ctx context.Context) (tx T, ok bool) {
	if open := identityOf(ctx).tx; open != nil {
		tx, ok = open.Handle().(T)
	}
	return tx, ok
}

// transaction is one run of the handler in a transaction.
type transaction struct {
	guard    *guard
	request  *http.Request
	tx       *sqlstore.Tx
	recorder *recorder
	returned bool // the handler has, and did not panic
}

func (g *guard) begin(w http.ResponseWriter, r *http.Request, key string) (*transaction, error) {
	ctx, cancel := context.WithTimeout(r.Context(), beginTimeout)
	defer cancel()
	tx, err := g.table.Begin(ctx, key)
	if err != nil {
		return nil, err
	}
	t := &transaction{guard: g, request: r, tx: tx, recorder: newRecorder(w, g.config.maxReply)}
	t.recorder.holdsAll = true
	return t, nil
}

// run calls the handler, and commits its work with the row that outcome gives, if any. After an
// error the handler's reply may be untrue. The transaction is over even if the handler panics.
func (t *transaction) run(ctx context.Context, next http.Handler, outcome func() *sqlstore.Put) error {
	// A lock further in stays until the commit, or its next holder would not see this one's work.
	inner := httpx.NewInner(t.request)
	inner.KeepLocks()
	defer inner.ReleaseLocks()
	defer func() { _ = t.tx.Rollback(ctx) }() // an attempt asks again what came of it

	if ctx.Err() != nil { // during the wait for a connection
		return context.Cause(ctx)
	}
	who, r := identityOf(ctx), t.recorder
	who.tx = t.tx
	call(t.tx.Context(context.WithValue(ctx, identityKey{}, who)), inner, next, r, t.request)
	r.WriteHeader(http.StatusOK)
	switch t.returned = true; {
	case !inner.Refused() && t.guard.leavesKeyFree(r) && r.status < http.StatusMultipleChoices:
		return cmp.Or(t.tx.Rollback(ctx), errNotStored)
	case inner.Refused(), r.status >= http.StatusInternalServerError, t.guard.leavesKeyFree(r):
		return t.tx.Rollback(ctx)
	case ctx.Err() != nil, hasEnded(ctx), slices.ContainsFunc(inner.Leases(), hasEnded):
		return cmp.Or(t.tx.Rollback(ctx), context.Cause(ctx), errLockEnded)
	}
	err := t.tx.Commit(ctx, outcome())
	if errors.Is(err, sqlstore.ErrRolledBack) && r.status >= http.StatusBadRequest { // it claims no work
		return nil
	}
	return err
}

// conclude sends the reply if err leaves it true, and otherwise returns the problem to send.
func (t *transaction) conclude(err error) error {
	if err == nil || errors.Is(err, sqlstore.ErrCommitted) {
		t.recorder.send()
		return nil
	}
	if !errors.Is(err, context.Canceled) { // as when the client of a request without a key hangs up
		t.guard.failures.Warn("a request's transaction was not confirmed, so it gets 503", zap.Error(err))
	}
	return errUnconfirmed
}

// serveUnrecorded gives a transaction to a request that has no key, or whose record is another guard's.
func (g *guard) serveUnrecorded(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	body, err := g.readBody(w, r) // first, or a slow sender would hold a connection
	if err != nil {
		return err
	}
	r = r.WithContext(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body))
	t, err := g.begin(w, r, "")
	if err != nil {
		return err
	}
	return t.conclude(t.run(r.Context(), next, func() *sqlstore.Put { return nil }))
}

// runInTransaction is [attempt.run] under [WithTransaction].
func (a *attempt) runInTransaction(w http.ResponseWriter, next http.Handler) error {
	g, r := a.guard, a.request
	var t *transaction
	err := g.table.Vacate(r.Context(), g.records.key(r.id), a.before.head())
	if err == nil {
		t, err = g.begin(w, r.Request, g.records.key(r.id))
	}
	if err != nil {
		a.release()
		return err
	}
	if err = a.transact(t, next); err != nil && !errors.Is(err, sqlstore.ErrCommitted) {
		// The commit may have been made after all, or another attempt's may have come first.
		switch seen, unread := g.records.read(a.ctx, r.id, false); {
		case unread == nil && seen.attempt == a.own.attempt:
			err = nil
		case unread == nil && g.isFinal(r, seen):
			return answer(w, r, seen)
		}
	}
	return t.conclude(err)
}

// transact releases the attempt's lock at its end, even if the handler panics.
func (a *attempt) transact(t *transaction, next http.Handler) error {
	g, id := a.guard, a.request.id
	defer func() {
		if t.tx.Rollback(a.ctx) == nil {
			a.release()
			return
		}
		// The work is done and has no record, so a copy must not run.
		g.log.Error("a handler has committed its transaction itself, so its reply is stored apart: leave the commit to the guard", zap.String("id", id))
		if t.returned {
			a.finish(a.outcomeOf(t.recorder))
		} else {
			a.finish(a.own.in(unknown))
		}
	}()
	ctx, stop := handlerContext(a.request.Context(), a.lease)
	defer stop()
	return t.run(ctx, next, func() *sqlstore.Put { return new(putOf(g.records.key(id), a.outcomeOf(t.recorder), g.config.ttl)) })
}
