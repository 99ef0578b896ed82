package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// stripes is how many rows qlock_stripes has.
const stripes = 4096

func stripeOf(name string) string { return fmt.Sprint(crc32.ChecksumIEEE([]byte(name)) % stripes) }

// dialect implements [sqlstore.Database].
type dialect struct {
	sqlstore.StdPool
	// maxPacket is 0 until a connection has been found to commit by itself.
	maxPacket *atomic.Int64
}

func newDialect(db *sql.DB) dialect { return dialect{sqlstore.StdPool{DB: db}, new(atomic.Int64)} }

// Without autocommit, a single statement would leave its connection in a transaction.
var errNoAutocommit = fmt.Errorf("%w: MySQL: its connections have autocommit off: give the locks a pool that has it on", store.ErrRefused)

func (dialect) Name() string { return "MySQL" }

func (d dialect) Connect(ctx context.Context) (sqlstore.Conn, error) {
	return d.open(ctx, d.StdPool.Connect)
}

func (d dialect) Dial(ctx context.Context) (sqlstore.Conn, error) { return d.open(ctx, d.StdPool.Dial) }

func (d dialect) open(ctx context.Context, from func(context.Context) (sqlstore.StdConn, error)) (sqlstore.Conn, error) {
	std, err := from(ctx)
	if err != nil || d.MaxStatement() > 0 {
		return conn{std}, err
	}
	var on bool
	var size int64
	if err = std.QueryRowContext(ctx, "SELECT @@autocommit, @@max_allowed_packet").Scan(&on, &size); err == nil && !on {
		err = errNoAutocommit
	}
	if err != nil {
		std.Close(false)
		return nil, err
	}
	d.maxPacket.Store(size)
	return conn{std}, nil
}

// MaxStatement implements [sqlstore.Limited].
func (d dialect) MaxStatement() int { return int(d.maxPacket.Load()) }

type conn struct{ sqlstore.StdConn }

// The settings of "safe updates" fail a statement for its plan, and cut a result short. Each
// server lifts them for one statement by a comment that the other skips.
const (
	unsafeOnMariaDB = "/*M! SET STATEMENT sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 4294967295 FOR */"
	unsafeOnMySQL   = "/*+ SET_VAR(sql_safe_updates = 0) SET_VAR(sql_big_selects = 1) SET_VAR(sql_select_limit = 4294967295) */"
)

func (c conn) Run(ctx context.Context, statements []sqlstore.Statement) error {
	statements = slices.Clone(statements)
	for i, s := range statements {
		if verb, rest, _ := strings.Cut(s.SQL, " "); verb == "SELECT" || verb == "UPDATE" || verb == "DELETE" {
			statements[i].SQL = unsafeOnMariaDB + " " + verb + " " + unsafeOnMySQL + " " + rest
		}
	}
	return c.StdConn.Run(ctx, statements)
}

func (dialect) Table(name string) string { return name }

func (dialect) Indexed(table, index string) string { return table + " FORCE INDEX (" + index + ")" }

func (dialect) Bytes(hex string) string { return "X'" + hex + "'" }

func (dialect) Hex(column string) string { return "HEX(" + column + ")" }

func (dialect) Upsert(key string, columns ...string) string {
	if len(columns) == 0 { // INSERT IGNORE would hide other errors too
		return "ON DUPLICATE KEY UPDATE " + key + " = " + key
	}
	assignments := slicex.Map(columns, func(column string) string { return column + " = VALUES(" + column + ")" })
	return "ON DUPLICATE KEY UPDATE " + strings.Join(assignments, ", ")
}

// Delete keeps the planner from scanning a small table, which would wait for the rows of
// other names' transactions.
func (dialect) Delete(table string) string {
	return "DELETE t FROM " + table + " AS t FORCE INDEX (PRIMARY)"
}

// Now avoids UNIX_TIMESTAMP, which is ambiguous in the hour that a time zone repeats.
func (dialect) Now() string { return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))" }

// ReadOnly is for a privileged account too, which could still write to the old primary. Newer
// MariaDBs give the setting as a word.
func (dialect) ReadOnly() string { return "CONCAT(@@read_only) NOT IN ('0', 'OFF')" }

// Begin uses wait_timeout, since MySQL has no time-out for idle transactions alone. The
// settings are in whole seconds. READ COMMITTED takes no gap locks, by which the
// transactions of different names would wait for each other.
func (dialect) Begin(idle time.Duration) []sqlstore.Statement {
	return []sqlstore.Statement{
		{SQL: fmt.Sprintf("SET @qlock_idle = @@SESSION.wait_timeout, @qlock_wait = @@SESSION.innodb_lock_wait_timeout, "+
			"@qlock_read = @@SESSION.net_read_timeout, @qlock_write = @@SESSION.net_write_timeout, SESSION wait_timeout = %[1]d, "+
			"SESSION net_read_timeout = %[1]d, SESSION net_write_timeout = %[1]d, SESSION innodb_lock_wait_timeout = 1", max(idle/time.Second, 1))},
		{SQL: "SET TRANSACTION ISOLATION LEVEL READ COMMITTED"},
		{SQL: "START TRANSACTION"},
	}
}

// End overrides completion_type, which can have it start another transaction or disconnect.
func (dialect) End(verb string) []sqlstore.Statement {
	return []sqlstore.Statement{
		{SQL: verb + " AND NO CHAIN NO RELEASE"},
		{SQL: "SET SESSION wait_timeout = @qlock_idle, SESSION innodb_lock_wait_timeout = @qlock_wait, " +
			"SESSION net_read_timeout = @qlock_read, SESSION net_write_timeout = @qlock_write"},
	}
}

// Lock locks a row that each name shares with others. A name may have no row of its own
// yet, and inserting one could wait for a client that has stopped. The least time-out is a
// second, so it does not wait at all when it may wait much less.
func (dialect) Lock(names []string, wait time.Duration, got func(int)) []sqlstore.Statement {
	wanted := slicex.Map(names, stripeOf)
	mode := "FOR UPDATE SKIP LOCKED"
	if wait.Round(time.Second) > 0 {
		mode = "FOR UPDATE"
	}
	return []sqlstore.Statement{{
		SQL: "SELECT stripe FROM qlock_stripes WHERE stripe IN (" + strings.Join(wanted, ", ") + ") " + mode,
		Scan: func(row sqlstore.Row) {
			for i, stripe := range wanted {
				if stripe == row[0] {
					got(i)
				}
			}
		},
	}}
}

var numberedError = regexp.MustCompile(`^Error (\d+)`)

// errorNumber finds the server's number in an error's text, so that no driver is imported. It
// is 0 if there is none.
func errorNumber(err error) (number int) {
	for ; err != nil && number == 0; err = errors.Unwrap(err) {
		if found := numberedError.FindStringSubmatch(err.Error()); found != nil {
			number, _ = strconv.Atoi(found[1])
		}
	}
	return number
}

func (dialect) Classify(err error) sqlstore.Failure {
	switch errorNumber(err) {
	case 0:
		return sqlstore.ClassifyUncoded(err)
	case 1205, 1213: // a lock's time-out, a deadlock
		return sqlstore.Contention
	case 1146:
		return sqlstore.NoSchema
	case 1290, 1792, 1836, 1874:
		return sqlstore.ReadOnly
	case 1021, 1040, 1114, 1203, 1226: // full, or out of connections
		return sqlstore.Exhaustion
	case 1053, 1159, 1160, 1161, 1927, 2006, 2013, 4031:
		return sqlstore.Disconnection
	case 2002, 2003: // from a router
		return sqlstore.Outage
	default:
		return sqlstore.Refusal
	}
}

func (dialect) Settings() string {
	return "SHOW VARIABLES WHERE Variable_name IN ('version', 'read_only', 'innodb_flush_log_at_trx_commit', " +
		"'log_bin', 'sync_binlog', 'wsrep_on', 'group_replication_single_primary_mode')"
}

func (dialect) Examine(settings []sqlstore.Row) []store.Finding {
	is := map[string]string{} // a server lacks some of them
	for _, row := range settings {
		is[row[0]] = row[1]
	}
	flush := is["innodb_flush_log_at_trx_commit"]
	return []store.Finding{
		{Topic: "version", Detail: is["version"]},
		sqlstore.Verdict("writes", is["read_only"] != "OFF", "the server takes writes", "the server is read-only, as a replica is, and cannot hold locks"),
		sqlstore.Verdict("durability", flush == "0" || flush == "2" || is["log_bin"] == "ON" && is["sync_binlog"] != "1", "a commit is on disk before it is confirmed",
			fmt.Sprintf("with innodb_flush_log_at_trx_commit = %s and sync_binlog = %s, a crash can forget a grant: set both to 1", flush, is["sync_binlog"])),
		sqlstore.Verdict("writers", is["wsrep_on"] == "ON" || is["group_replication_single_primary_mode"] == "OFF", "the server is not one of several writers",
			"in a cluster of several writers, two of them can grant one lock: send all clients to the same node"),
	}
}
