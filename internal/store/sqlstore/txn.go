package sqlstore

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// txn is one transaction. After an error it does nothing more, and its results are void.
type txn struct {
	store *Store
	sql   builder
	ctx   context.Context
	via   route
	conn  Conn
	err   error
	polls bool // this client does, as the transaction begins

	now   store.Time
	locks map[string]*lock // those that it has locked, by stored name
	// pending are writes that go with the next exchange.
	pending []Statement
	// own are messages to this client, which need not go through the database.
	own []message
	// refusal is the last at the limit on waiters.
	refusal *refusal
	// committing says that a COMMIT may have been sent. From then on, locks and own do not
	// change, and a caller who has stopped waiting for the transaction may read them.
	committing atomic.Bool
}

func (t *txn) run(statements ...Statement) {
	if t.err = cmp.Or(t.err, t.ctx.Err()); t.err == nil {
		t.err = t.conn.Run(t.ctx, append(t.pending, statements...))
	}
	if t.err == nil {
		t.store.answers.Add(1)
	}
	t.pending = nil
}

// begin locks those of the sorted names that it can, and reads them. The clock is read
// after that, so that the operations on one lock have rising times.
func (t *txn) begin(names []string, wait time.Duration) {
	b, s := t.sql, t.store
	// Others may have a shorter liveness timeout, and give up on a name after the call timeout.
	idle := min(s.config.Dispatch.Liveness/4, s.config.Dispatch.Timeout/6*5)
	statements := append(b.Begin(idle), b.Lock(names, wait, func(i int) { t.locks[names[i]] = t.newLock(names[i]) })...)
	var schema int
	var readOnly string
	facts := "version, " + cmp.Or(b.Now(), "0") + ", " + b.ReadOnly()
	readFacts := Statement{SQL: "SELECT " + facts + " FROM " + b.Table(schemaTable), Scan: func(row Row) {
		schema, t.now, readOnly = int(row.time(0)), cmp.Or(s.ownTime(), row.time(1)), row[2]
	}}
	t.run(append(statements, readFacts, t.selectLocks(names))...)
	if t.err == nil {
		t.err = cmp.Or(checkSchema(schema), checkWritable(readOnly, t.via))
	}
	t.readSmallLocks()
}

// selectLocks returns a read of the locks' own rows. It opens those that the transaction has locked.
func (t *txn) selectLocks(names []string) Statement {
	b := t.sql
	query := "SELECT " + b.Hex("name") + ", " + b.Hex("data") + " FROM " + b.Table(locksTable) + " WHERE name IN " + b.in(names...)
	versioned, isVersioned := b.Database.(Versioned)
	if isVersioned {
		query = versioned.SelectLocks(slicex.Map(names, b.text), slicex.Map(names, t.store.moves.page))
	}
	return Statement{SQL: query, Scan: func(row Row) {
		if l := t.locks[row.text(0)]; l != nil {
			if isVersioned {
				l.address = row[2]
				t.store.moves.note(l.name, l.address)
			}
			l.open(row.text(1))
		}
	}}
}

// readSmallLocks reads the rows of the locks that are read whole, if any have rows.
func (t *txn) readSmallLocks() {
	var names []string
	var spans []span
	for name, l := range t.locks {
		if l.whole && l.unread > 0 {
			names, spans = append(names, name), append(spans, l.header.spans()...)
		}
	}
	if len(names) == 0 {
		return
	}
	b := t.sql
	t.run(slicex.Map(enclose(spans), func(s span) Statement {
		return Statement{
			SQL: "SELECT " + b.Hex("name") + ", " + b.Hex("data") + " FROM " + b.Indexed(requestsTable, "by_deadline") +
				" WHERE name IN " + b.in(names...) + " AND " + s.condition() + " ORDER BY name, deadline",
			Scan: func(row Row) { t.locks[row.text(0)].learn(row.text(1)) },
		}
	})...)
}

// apply applies an operation whose name the transaction has locked.
func (t *txn) apply(l *lock, op store.Op) store.Result {
	result := store.Result{Status: store.Status{State: store.Absent, Now: t.now}}
	switch op := op.(type) {
	case store.LockOp:
		return t.applyToLock(l, op)
	case store.Relay:
		result.Heard = t.relay(op)
	case store.Enlist:
		t.enlist(l.name, op)
	case store.TakeDue:
		result.Due, result.Crowded = t.takeDue(l.name, op)
	case store.Delist:
		t.delist(l.name, op)
	case store.PutSummaries:
		result.Summaries = t.putSummaries(l.name, op)
	case store.ListSummaries:
		result.Summaries, result.Cursor = t.listSummaries(l.name, op)
	}
	return result
}

func (t *txn) applyToLock(l *lock, op store.LockOp) (result store.Result) {
	if l.verify(); l.err == nil {
		var notifications []queue.Notification
		limited, atLimit := l.limitLine(op)
		result, notifications = queue.Apply(l, limited, queue.Moment{Now: t.now})
		l.notifications = append(l.notifications, notifications...)
		if atLimit && result.State == store.Full {
			result.Ahead = l.header.Waiting // whatever its priority, since the client takes this for the limit
			t.refusal = &refusal{name: l.name, status: result.Status}
		}
		l.verify() // a large lock is read as the rules go
	}
	if evict, ok := op.(store.Evict); ok && evict.Waiters && l.err != nil {
		return l.discard()
	}
	return result
}

// ownTime is the time, or zero if the database's clock is to be read.
func (s *Store) ownTime() store.Time {
	switch {
	case s.clock != nil:
		return s.clock.Now()
	case s.sql.Now() == "":
		return store.Time(time.Now().UnixMicro())
	default:
		return 0
	}
}

func (s *Store) newTxn(ctx context.Context, via route) *txn {
	return &txn{store: s, sql: s.sql, ctx: ctx, via: via, locks: map[string]*lock{}, polls: !s.inbox.Hearing()}
}

// do runs body in the transaction, which has those of the names that it could lock.
func (t *txn) do(names []string, wait time.Duration, body func(*txn)) error {
	if t.conn, t.err = t.store.connect(t.ctx, t.via); t.err != nil {
		return t.err
	}
	if t.begin(names, wait); t.err == nil {
		body(t)
	}
	t.commit()
	if t.err == nil {
		t.conn.Close(false)
		return nil
	}
	t.conn.Close(!rollBack(t.ctx, t.sql, t.conn) || isConnectionsFault(t.sql, t.err))
	return t.err
}

// rollBack reports whether conn has answered, and so is known to be in no transaction.
func rollBack(ctx context.Context, db Database, conn Conn) bool {
	return ctx.Err() == nil && conn.Run(ctx, db.End("ROLLBACK")) == nil
}
