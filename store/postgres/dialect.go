package postgres

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// dialect is the part of a [sqlstore.Database] that is the same for every driver.
type dialect struct {
	schema string
	err    error // from the options
}

func (dialect) Name() string { return "PostgreSQL" }

func (d dialect) Table(name string) string {
	if d.schema == "" {
		return name
	}
	return pgx.Identifier{d.schema}.Sanitize() + "." + name
}

func (d dialect) Indexed(table, _ string) string { return d.Table(table) }

// Bytes uses an E string, which means the same whatever standard_conforming_strings says.
func (dialect) Bytes(hex string) string { return `E'\\x` + hex + `'` }

func (dialect) Hex(column string) string { return "encode(" + column + ", 'hex')" }

func literal(text string) string {
	return "convert_from(" + dialect{}.Bytes(hex.EncodeToString([]byte(text))) + ", 'UTF8')"
}

func (dialect) Upsert(key string, columns ...string) string { return sqlstore.OnConflict(key, columns) }

func (d dialect) Delete(table string) string { return "DELETE FROM " + d.Table(table) }

func (dialect) Now() string { return "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint" }

func (dialect) ReadOnly() string { return "current_setting('transaction_read_only')::bool::int" }

// Mark implements [sqlstore.Marker]. A SET takes no snapshot.
func (dialect) Mark(mark string) string { return "SET qlock.transaction = '" + mark + "'" }

func (dialect) MarkValue() string { return "current_setting('qlock.transaction', true)" }

// Begin keeps the planner on the indexes, since the tables' sizes change faster than their
// statistics. A bitmap scan would also never mark the entries of deleted rows as dead.
// A transaction whose client has stopped reading is not idle, hence the TCP timeout.
func (dialect) Begin(idle time.Duration) []sqlstore.Statement {
	return []sqlstore.Statement{{SQL: "BEGIN ISOLATION LEVEL READ COMMITTED"}, {SQL: fmt.Sprintf(
		"SET LOCAL idle_in_transaction_session_timeout = %[1]d; SET LOCAL tcp_user_timeout = %[1]d; SET LOCAL lock_timeout = 100; "+
			"SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off", max(idle.Milliseconds(), 1))}}
}

// advisoryKey leaves out the schema, which one client may name and another find by its
// search path. Names that share a key only wait for each other's transactions.
func (dialect) advisoryKey(name string) int64 {
	sum := sha256.Sum256([]byte("qlock store " + name))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

// Lock takes advisory locks. Unlike a row's, they write nothing, and work for a name that
// has no row yet.
func (d dialect) Lock(names []string, wait time.Duration, got func(int)) []sqlstore.Statement {
	if wait > 0 {
		return []sqlstore.Statement{
			{SQL: fmt.Sprint("SET LOCAL lock_timeout = ", wait.Milliseconds())},
			{SQL: fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)::text", d.advisoryKey(names[0])), Scan: func(sqlstore.Row) { got(0) }},
		}
	}
	keys := slicex.Map(names, func(name string) string { return strconv.FormatInt(d.advisoryKey(name), 10) })
	return []sqlstore.Statement{{
		SQL: "SELECT n - 1 FROM unnest('{" + strings.Join(keys, ",") + "}'::bigint[]) WITH ORDINALITY AS wanted(key, n) WHERE pg_try_advisory_xact_lock(key)",
		Scan: func(row sqlstore.Row) {
			i, _ := strconv.Atoi(row[0])
			got(i)
		},
	}}
}

func (dialect) End(verb string) []sqlstore.Statement { return []sqlstore.Statement{{SQL: verb}} }

// serverError is that of pgx and of lib/pq.
type serverError interface {
	error
	SQLState() string
}

func sqlState(err error) string {
	if fromServer, ok := errors.AsType[serverError](err); ok {
		return fromServer.SQLState()
	}
	return ""
}

const lockNotAvailable, queryCanceled, divisionByZero = "55P03", "57014", "22012"

// PgBouncer's errors all have one code. These match what it says when it cannot reach its
// server, and when it has ended a connection.
var (
	poolerOutage = regexp.MustCompile(`cannot connect to server|\(server down\)|` +
		`login has been failing, (try again|cached error: (connect|server conn|server DNS))`)
	poolerDisconnection = regexp.MustCompile(`conn crashed|shutting down|idle.transaction.timeout|client_idle_timeout`)
)

func (dialect) Classify(err error) sqlstore.Failure {
	const fromPooler = "08P01"
	switch state := sqlState(err); {
	case state == "25P02", errors.Is(err, pgx.ErrTxClosed), errors.Is(err, pgx.ErrTxCommitRollback):
		return sqlstore.Aborted
	case state == "":
		return sqlstore.ClassifyUncoded(err)
	case state == lockNotAvailable, state == divisionByZero, strings.HasPrefix(state, "40"): // or a deadlock
		return sqlstore.Contention
	case state == "42P01", state == "3F000":
		return sqlstore.NoSchema
	case state == "25006":
		return sqlstore.ReadOnly
	case state == fromPooler && poolerOutage.MatchString(err.Error()):
		return sqlstore.Outage
	case state == fromPooler && !poolerDisconnection.MatchString(err.Error()):
		return sqlstore.Exhaustion
	case strings.HasPrefix(state, "53"), state == queryCanceled, state == "57P03": // out of something, or starting or stopping
		return sqlstore.Exhaustion
	case strings.HasPrefix(state, "08"), strings.HasPrefix(state, "57P"), state == "25P03", state == "25P04":
		return sqlstore.Disconnection
	default:
		return sqlstore.Refusal
	}
}

func (dialect) Settings() string {
	return "SELECT current_setting('server_version'), current_setting('transaction_read_only'), " +
		"current_setting('synchronous_commit'), current_setting('fsync'), current_setting('autovacuum'), " +
		"current_setting('synchronous_standby_names')"
}

func (dialect) Examine(settings []sqlstore.Row) []store.Finding {
	row := settings[0]
	findings := []store.Finding{
		{Topic: "version", Detail: "PostgreSQL " + row[0]},
		sqlstore.Verdict("writes", row[1] == "on", "the server takes writes", "the server is a replica or read-only, and cannot hold locks"),
		sqlstore.Verdict("durability", row[2] == "off" || row[3] == "off", "a commit is on disk before it is confirmed",
			fmt.Sprintf("with synchronous_commit %s and fsync %s, a crash can forget a grant: turn both on", row[2], row[3])),
		sqlstore.Verdict("vacuum", row[4] == "off", "autovacuum is on", "autovacuum is off, so the tables grow and slow down"),
	}
	if row[5] == "" || row[2] == "local" {
		const risk = "replication is not synchronous, so a failover can grant a held lock again: use fencing tokens"
		return append(findings, store.Finding{Topic: "replication", Detail: risk})
	}
	return findings
}
