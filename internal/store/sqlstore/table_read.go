package sqlstore

import (
	"cmp"
	"context"
	"encoding/hex"
	"math"
	"time"

	"github.com/queuedlock/qlock/internal/slicex"
)

// Read returns the values of keys, in one round trip.
func (t *Table) Read(ctx context.Context, keys ...string) ([]Value, error) {
	return t.ReadGathered(ctx, func() []string { return keys })
}

// ReadGathered is Read for keys that are asked for only once there is a connection, and again for
// each further try.
func (t *Table) ReadGathered(ctx context.Context, keys func() []string) ([]Value, error) {
	return do(ctx, t, reading, func(ctx context.Context, conn Conn, via route) ([]Value, error) {
		return t.read(ctx, conn, via, keys())
	})
}

// TryRead reads on the caller's goroutine, which saves two switches between goroutines. It serves
// one caller at a time, and reports false after any trouble: Read knows what to make of that.
func (t *Table) TryRead(ctx context.Context, key string) (Value, bool) {
	// A read that is cut off costs its connection, so one that is too slow is not soon tried again.
	const busy, restAfterTimeout = math.MaxInt64, 10 * time.Second
	next := t.directAt.Load()
	if next > time.Now().UnixNano() || t.sql.IsPoolFull() || isBlockedByTx(ctx, t.sql.Database) || !t.directAt.CompareAndSwap(next, busy) {
		return Value{}, false
	}
	t.startUpkeep()
	brief, cancel := context.WithTimeout(ctx, min(t.config.Timeout, time.Second)/8)
	defer cancel()
	var values []Value
	conn, err := t.sql.Connect(brief)
	if err == nil {
		values, err = t.read(brief, conn, usual, []string{key})
		conn.Close(err != nil && isConnectionsFault(t.sql, err))
	}
	if err != nil && ctx.Err() == nil {
		next = time.Now().Add(restAfterTimeout).UnixNano()
	}
	t.directAt.Store(next)
	if err != nil {
		return Value{}, false
	}
	return values[0], true
}

func (t *Table) read(ctx context.Context, conn Conn, via route, keys []string) ([]Value, error) {
	var refused bool
	if preparer, ok := conn.(Preparer); ok && len(keys) == 1 && !t.unprepared.Load() {
		var head, body []byte
		readOnly := "0"
		switch tried, err := preparer.QueryRow(ctx, t.preparedRead, []byte(idOf(keys[0])), &head, &body, &readOnly); {
		case err != nil && classify(t.sql, err) == Refusal:
			refused = true
		case err != nil || tried:
			return []Value{{string(head), body}}, cmp.Or(err, checkWritable(readOnly, via))
		}
	}
	ids := slicex.Map(keys, idOf)
	found, err := t.queryOn(ctx, conn, via, "body", "id IN "+t.sql.in(ids...)+" AND "+t.isLive())
	if refused && err == nil {
		t.unprepared.Store(true)
	}
	return slicex.Map(ids, func(id string) Value { return found[id] }), err
}

// List returns, by key, up to limit of the values whose keys start with prefix. Those keys must
// have less than 200 bytes.
func (t *Table) List(ctx context.Context, prefix string, limit int) (map[string]Value, error) {
	return t.query(ctx, "body", t.sql.hasPrefix("id", prefix)+" AND "+t.isLive()+" ORDER BY id LIMIT "+number(limit))
}

// query returns, by id, the rows that meet a condition. body is the expression for their bodies.
func (t *Table) query(ctx context.Context, body, condition string) (map[string]Value, error) {
	return do(ctx, t, reading, func(ctx context.Context, conn Conn, via route) (map[string]Value, error) {
		return t.queryOn(ctx, conn, via, body, condition)
	})
}

// queryOn also notices a server that a switchover has left behind, which may have old values.
func (t *Table) queryOn(ctx context.Context, conn Conn, via route, body, condition string) (map[string]Value, error) {
	found, readOnly := map[string]Value{}, "0"
	err := conn.Run(ctx, []Statement{t.selectValues(body, condition, func(id string, v Value, row Row) { found[id], readOnly = v, row[3] })})
	return found, cmp.Or(err, checkWritable(readOnly, via))
}

func (t *Table) selectValues(body, condition string, scan func(id string, v Value, row Row)) Statement {
	b := t.sql
	return Statement{
		SQL: "SELECT " + b.Hex("id") + ", " + b.Hex("head") + ", " + b.Hex(body) + ", " + b.ReadOnly() + " FROM " + t.name + " WHERE " + condition,
		Scan: func(row Row) {
			t.runner.NoteAnswer()              // a long result is no silence
			raw, _ := hex.DecodeString(row[2]) // the database has formed it
			scan(row.text(0), Value{row.text(1), raw}, row)
		},
	}
}
