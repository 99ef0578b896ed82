package sqlstore

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// ErrUnsure is the error of a write that may not be sent twice, and whose connection broke.
const ErrUnsure = store.TransientError("the connection broke during a write")

// Put gives a key a value for a time, or deletes the key if that time is not positive.
type Put struct {
	Key string
	Value
	Life time.Duration
}

// Swap is a Put on a condition.
type Swap struct {
	Put
	// From has the heads of which the key must have one. An empty one stands for no value.
	From []string
	// KeepBody leaves the stored body in place of the new one.
	KeepBody bool
}

// Put applies all of puts or none. It returns how long its transaction took, which is how much
// of their lives may have passed before others could read them.
func (t *Table) Put(ctx context.Context, puts ...Put) (time.Duration, error) {
	return t.write(ctx, writing, func() []Statement { return slicex.Map(puts, t.putting) })
}

func (t *Table) putting(p Put) Statement {
	if p.Life <= 0 {
		return t.delete("id = " + t.id(p.Key))
	}
	return t.sql.upsert(string(t.config.Name), "id", valueColumns, []string{t.row(p)})
}

// valueColumns follow the id in a row.
var valueColumns = []string{"expires", "head", "body"}

func (t *Table) row(p Put) string {
	return tuple(t.id(p.Key), t.expiry(p.Life), t.sql.text(p.Head), t.sql.text(string(p.Body)))
}

func (t *Table) insert(rows ...string) string {
	return "INSERT INTO " + t.name + " (id, " + strings.Join(valueColumns, ", ") + ") VALUES " + strings.Join(rows, ", ")
}

func (t *Table) delete(condition string) Statement {
	return t.sql.delete(string(t.config.Name), condition)
}

func (t *Table) id(key string) string { return t.sql.text(idOf(key)) }

func (t *Table) expiry(life time.Duration) string {
	return t.now() + " + " + number(max(life.Microseconds(), 1))
}

// Swap applies those of swaps whose conditions hold, and returns the values that their keys then
// have. One that it wrote comes without its body. The keys must differ, and be at most a few
// hundred. With once, nothing is sent twice: see [ErrUnsure].
func (t *Table) Swap(ctx context.Context, once bool, swaps ...Swap) ([]Value, error) {
	// With one order for all, transactions seldom deadlock.
	sorted := slices.SortedFunc(slices.Values(swaps), func(a, b Swap) int { return cmp.Compare(a.Key, b.Key) })
	var inserts, updates, deletes []Swap
	for _, s := range sorted {
		if s.Life > 0 && slices.Contains(s.From, "") {
			inserts = append(inserts, s)
		}
		switch fromValue := slices.ContainsFunc(s.From, func(head string) bool { return head != "" }); {
		case fromValue && s.Life > 0:
			updates = append(updates, s)
		case fromValue:
			deletes = append(deletes, s)
		}
	}
	how := writing
	if once {
		how = writingOnce
	}
	var found map[string]Value
	_, err := t.write(ctx, how, func() []Statement {
		found = map[string]Value{}
		written := "head = " + t.byKey(sorted, "head", func(s Swap) string { return t.sql.text(s.Head) })
		readBack := t.selectValues("CASE WHEN "+written+" THEN "+t.sql.text("")+" ELSE body END", t.hasKeyOf(sorted)+" AND "+t.isLive(),
			func(id string, v Value, _ Row) { found[id] = v })
		return slices.Concat(t.inserting(inserts), t.updating(updates), t.deleting(deletes), []Statement{readBack})
	})
	if err != nil {
		return nil, err
	}
	return slicex.Map(swaps, func(s Swap) Value { return found[idOf(s.Key)] }), nil
}

// inserting writes the keys that have no value. An expired one's row is in the way until it is deleted.
func (t *Table) inserting(swaps []Swap) []Statement {
	if len(swaps) == 0 {
		return nil
	}
	rows := make([]string, len(swaps))
	for i, s := range swaps {
		if s.KeepBody {
			s.Body = nil
		}
		rows[i] = t.row(s.Put)
	}
	return []Statement{
		t.delete(t.hasKeyOf(swaps) + " AND " + t.isExpired()),
		{SQL: t.insert(rows...) + " " + t.sql.Upsert("id")},
	}
}

// updating is one statement for all its keys, since most drivers make a round trip for each.
func (t *Table) updating(swaps []Swap) []Statement {
	if len(swaps) == 0 {
		return nil
	}
	assignments := "expires = " + t.byKey(swaps, "expires", func(s Swap) string { return t.expiry(s.Life) }) +
		", head = " + t.byKey(swaps, "head", func(s Swap) string { return t.sql.text(s.Head) })
	if replacing := slices.DeleteFunc(slices.Clone(swaps), func(s Swap) bool { return s.KeepBody }); len(replacing) > 0 {
		assignments += ", body = " + t.byKey(replacing, "body", func(s Swap) string { return t.sql.text(string(s.Body)) })
	}
	return []Statement{{SQL: "UPDATE " + t.name + " SET " + assignments + " WHERE " + t.isAsExpected(swaps)}}
}

func (t *Table) deleting(swaps []Swap) []Statement {
	if len(swaps) == 0 {
		return nil
	}
	return []Statement{t.delete(t.isAsExpected(swaps))}
}

func (t *Table) hasKeyOf(swaps []Swap) string {
	ids := slicex.Map(swaps, func(s Swap) string { return t.id(s.Key) })
	return "id IN " + tuple(ids...)
}

func (t *Table) isAsExpected(swaps []Swap) string {
	return t.hasKeyOf(swaps) + " AND " + t.isLive() + " AND " +
		t.byKey(swaps, "1 = 0", func(s Swap) string { return "head IN " + t.sql.in(s.From...) })
}

// byKey returns an expression that is of(s) in the row of each swap, and otherwise in any other.
func (t *Table) byKey(swaps []Swap, otherwise string, of func(Swap) string) string {
	var text strings.Builder
	text.WriteString("CASE id")
	for _, s := range swaps {
		text.WriteString(" WHEN " + t.id(s.Key) + " THEN " + of(s))
	}
	return text.String() + " ELSE " + otherwise + " END"
}

// write runs a transaction, and returns how long that took. build gives its statements anew for each
// try, as they may have the time.
func (t *Table) write(ctx context.Context, how access, build func() []Statement) (time.Duration, error) {
	if isBlockedByTx(ctx, t.sql.Database) {
		return 0, errInTxForNow
	}
	// The server ends a transaction whose client has stopped, since that keeps rows locked.
	const idle = 2 * time.Second
	return do(ctx, t, how, func(ctx context.Context, conn Conn, _ route) (time.Duration, error) {
		began := time.Now()
		err := conn.Run(ctx, slices.Concat(t.sql.Begin(idle), build(), t.sql.End("COMMIT")))
		return time.Since(began), err
	})
}

// remove deletes the rows that meet a condition, which must name their ids.
func (t *Table) remove(ctx context.Context, condition string) error {
	_, err := t.write(ctx, writing, func() []Statement { return []Statement{t.delete(condition)} })
	return err
}
