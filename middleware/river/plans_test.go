package riverlock

import (
	"database/sql"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/riverqueue/river/riverdriver/riversqlite"

	"github.com/queuedlock/qlock/internal/testing/expect"
)

// SQLite cannot count the ids in a JSON array. It would rather read all the jobs in a state, and
// the array for each of those.
func TestOnSQLiteAStatementWithIDsFindsItsRowsByThem(t *testing.T) {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "river.db"))
	expect.OK(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	d, order := newFixture(t, riversqlite.New(db), "").waker.table.dialect, sqliteOrder("", "", false)
	for name, statement := range map[string]string{
		"read": d.read, "wake": d.wake, "snooze": d.snooze, "snoozed": d.snoozed, "pass": d.pass,
		"args": order.args, "changed": order.changed, "move": order.move, "remove": order.remove, "skip": order.skip, "touch": order.touch,
	} {
		if plan := planOf(t, db, statement); !strings.Contains(plan, "(rowid=?)") || readsOtherRows.MatchString(plan) {
			t.Errorf("%s: %s", name, plan)
		}
	}
}

var (
	readsOtherRows = regexp.MustCompile(`SCAN (river_)?job|INDEX river_`)
	parameter      = regexp.MustCompile(`\?\d*`)
)

func planOf(t *testing.T, db *sql.DB, statement string) (plan string) {
	rows, err := db.QueryContext(t.Context(), "EXPLAIN QUERY PLAN "+parameter.ReplaceAllString(statement, "'[]'"))
	expect.OK(t, err)
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var number int
		var step string
		expect.OK(t, rows.Scan(&number, &number, &number, &step))
		plan += step + "; "
	}
	expect.OK(t, rows.Err())
	return plan
}
