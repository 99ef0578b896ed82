package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// stripes is how many rows qlock_stripes has.
const stripes = 4096

// dialect implements [sqlstore.Database].
type dialect struct{ db *sql.DB }

func (dialect) Name() string { return "MySQL" }

func (d dialect) Connect(ctx context.Context) (sqlstore.Conn, error) {
	return sqlstore.Connect(ctx, d.db)
}

func (dialect) Table(name string) string { return name }

func (dialect) Bytes(hex string) string { return "X'" + hex + "'" }

func (dialect) Hex(column string) string { return "HEX(" + column + ")" }

func (dialect) Upsert(_ string, columns ...string) string {
	assignments := make([]string, len(columns))
	for i, column := range columns {
		assignments[i] = column + " = VALUES(" + column + ")"
	}
	return "ON DUPLICATE KEY UPDATE " + strings.Join(assignments, ", ")
}

// Now avoids UNIX_TIMESTAMP, which is ambiguous in the hour that a time zone repeats.
func (dialect) Now() string { return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))" }

// Begin uses wait_timeout, since MySQL has no time-out for idle transactions alone. Both
// settings are in whole seconds. READ COMMITTED takes no gap locks, by which the
// transactions of different names would wait for each other.
func (dialect) Begin(idle time.Duration) []sqlstore.Statement {
	return []sqlstore.Statement{
		{SQL: fmt.Sprintf("SET @qlock_idle = @@SESSION.wait_timeout, @qlock_wait = @@SESSION.innodb_lock_wait_timeout, "+
			"SESSION wait_timeout = %d, SESSION innodb_lock_wait_timeout = 1", max(idle/time.Second, 1))},
		{SQL: "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"},
		{SQL: "START TRANSACTION"},
	}
}

func (dialect) End() []sqlstore.Statement {
	return []sqlstore.Statement{{SQL: "SET SESSION wait_timeout = @qlock_idle, SESSION innodb_lock_wait_timeout = @qlock_wait"}}
}

// Lock locks a row that each name shares with others. A name may have no row of its own
// yet, and inserting one could wait for a client that has stopped. It never waits, since
// the least time-out is a second.
func (dialect) Lock(names []string, _ bool, got func(int)) []sqlstore.Statement {
	wanted := make([]string, len(names))
	for i, name := range names {
		wanted[i] = strconv.Itoa(int(crc32.ChecksumIEEE([]byte(name)) % stripes))
	}
	return []sqlstore.Statement{{
		SQL: "SELECT stripe FROM qlock_stripes WHERE stripe IN (" + strings.Join(wanted, ", ") + ") FOR UPDATE SKIP LOCKED",
		Scan: func(row sqlstore.Row) {
			for i, stripe := range wanted {
				if stripe == row[0] {
					got(i)
				}
			}
		},
	}}
}

// errorNumber finds the server's number in an error's text, so that no driver is imported.
var errorNumber = regexp.MustCompile(`^Error (\d+)`)

func (dialect) Classify(err error) sqlstore.Failure {
	number := 0
	if found := errorNumber.FindStringSubmatch(err.Error()); found != nil {
		number, _ = strconv.Atoi(found[1])
	}
	switch {
	case number == 1205, number == 1213: // a lock's time-out, a deadlock
		return sqlstore.Contention
	case number == 1146:
		return sqlstore.NoSchema
	case slices.Contains([]int{1021, 1040, 1114, 1203, 1226, 1290, 1792, 1836}, number): // full, out of connections, read-only
		return sqlstore.Exhaustion
	case strings.Contains(err.Error(), "database is closed"):
		return sqlstore.Exhaustion // the program closed it, which says nothing of the server
	case slices.Contains([]int{0, 1053, 1159, 1160, 1161, 1927, 4031}, number): // the connection has ended
		return sqlstore.Outage
	default:
		return sqlstore.Refusal
	}
}

func (dialect) Examine(ctx context.Context, conn sqlstore.Conn) (findings []store.Finding, _ error) {
	err := conn.Run(ctx, []sqlstore.Statement{{
		SQL: "SELECT VERSION(), @@read_only, @@innodb_flush_log_at_trx_commit",
		Scan: func(row sqlstore.Row) {
			findings = []store.Finding{
				{Topic: "version", Detail: row[0]},
				sqlstore.Verdict("writes", row[1] != "0" && row[1] != "OFF", "the server takes writes", "the server is read-only, as a replica is, and cannot hold locks"),
				sqlstore.Verdict("durability", row[2] == "0" || row[2] == "2", "a commit is on disk before it is confirmed",
					"with innodb_flush_log_at_trx_commit = "+row[2]+", a crash can forget a grant: set it to 1"),
			}
		},
	}})
	return findings, err
}
