package sqlstore

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

// Row is one row of a result, with every column as text.
type Row []string

// Statement is one SQL statement.
type Statement struct {
	SQL string
	// Scan takes the rows of a query. It is nil for a statement without a result.
	Scan func(Row)
}

// queryInto returns a query that appends its rows to rows.
func queryInto(rows *[]Row, query string) Statement {
	return Statement{SQL: query, Scan: func(row Row) { *rows = append(*rows, row) }}
}

// Conn is one connection, for as long as a transaction lasts.
type Conn interface {
	// Run runs the statements in order, in as few round trips as it can, until one fails.
	Run(ctx context.Context, statements []Statement) error
	// BeginTx starts a transaction for the application to work in. ctx bounds only the start.
	BeginTx(ctx context.Context) (DriverTx, error)
	// Close gives the connection back or, if its state is not known, discards it.
	Close(discard bool)
}

// Preparer is a [Conn] whose server spends more time on planning a short query than on running it.
type Preparer interface {
	// QueryRow runs a query with the parameter $1 as the application's own are run, which by default
	// is as a prepared statement. It leaves into alone if there is no row, or reports false if it cannot.
	QueryRow(ctx context.Context, query string, parameter []byte, into ...any) (bool, error)
}

// DriverTx is a transaction that the application works in too.
type DriverTx interface {
	// Handle returns it in the driver's own type.
	Handle() any
	// Exec returns how many rows the statement has changed.
	Exec(ctx context.Context, statement string) (int64, error)
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
}

// Database is what differs between databases and their drivers.
type Database interface {
	// Name says which kind of database it is, for people.
	Name() string
	// Connect takes a connection from the application's pool.
	Connect(ctx context.Context) (Conn, error)
	// Dial makes a connection as the pool would, but outside it. Its Close ends it.
	Dial(ctx context.Context) (Conn, error)
	// IsPoolFull reports whether Connect has to wait for a connection that is in use.
	IsPoolFull() bool
	// PoolSize returns how many connections the pool may have, or 0 for any number.
	PoolSize() int
	// Shared returns what all the backends on that pool share.
	Shared() *Shared

	// Table returns the name to use for one of the store's tables.
	Table(name string) string
	// Indexed is Table for a query that must use an index, if its ORDER BY does not see to that.
	Indexed(table, index string) string
	// Bytes returns the literal for a binary text, given in hexadecimal.
	Bytes(hex string) string
	// Hex returns an expression for a binary column as hexadecimal text.
	Hex(column string) string
	// Upsert returns the end of an INSERT that replaces the columns of a row with its key.
	// Without columns, such a row stays as it is.
	Upsert(key string, columns ...string) string
	// Delete returns the start of a DELETE by primary key, up to its WHERE.
	Delete(table string) string
	// Now returns an expression for the time in microseconds since 1970, or "" for this
	// machine's clock.
	Now() string
	// ReadOnly returns an expression that is 0 unless the server is set to take no writes.
	ReadOnly() string

	// Begin starts a transaction in which each statement sees all earlier commits. The server
	// should end it once it has been idle for that long.
	Begin(idle time.Duration) []Statement
	// Lock keeps other transactions off the names, and calls got with the index of each that
	// it has. Unless wait is 0 it has one name, for which it may wait about so long.
	Lock(names []string, wait time.Duration, got func(int)) []Statement
	// End ends the transaction with "COMMIT" or "ROLLBACK", and undoes what Begin did to the
	// connection.
	End(verb string) []Statement

	// Classify says what an error from the driver means.
	Classify(err error) Failure
	// Settings returns the query for the settings that matter to locks, and Examine reports on its rows.
	Settings() string
	Examine(settings []Row) []store.Finding
}

// Notifier is a [Database] that can push messages to clients, so that they need not poll.
type Notifier interface {
	// Notify returns a statement that sends a message to a client at the commit. It reports
	// false if the message is too long.
	Notify(client, message string) (Statement, bool)
	// Listen calls ready, and then hear with each of a client's messages, until it fails or
	// ctx ends.
	Listen(ctx context.Context, client string, ready func(), hear func(message string)) error
}

// Versioned is a [Database] whose indexes lead to every version of a row that a snapshot may still see. A
// lock's row gets one with each operation, so it must be read and written without passing the others.
type Versioned interface {
	// SelectLocks returns a query for the name, the data and the address of each lock's row. An address is
	// "(page,slot)". Each name has the page from which to search first, or "".
	SelectLocks(names, pages []string) string
	// WithKeys returns a condition that has the rows with the given values of a table's two key columns
	// found by that key. It may hold for other rows too.
	WithKeys(table, first, second string, keys []string) string
	// UpdateLocks returns a query that writes rows of an address, name, expires, records and data. It
	// fails as contention if one of them has moved.
	UpdateLocks(rows []string) string
}

// Embedded is a [Database] that has no server, and so is never out of reach. It has one writer at a time.
type Embedded interface{ IsEmbedded() }

// Marker is a [Database] that can mark a transaction without touching a table. A mark is kept only if
// its transaction commits, and only on that connection.
type Marker interface {
	// Mark returns the statement that sets a mark of letters and digits.
	Mark(mark string) string
	// MarkValue returns an expression for the last mark that was kept, if any.
	MarkValue() string
}

// Limited is a [Database] whose server takes statements only up to some size.
type Limited interface {
	// MaxStatement returns that size, or 0 if it is not known yet.
	MaxStatement() int
}

// Failure is what an error shows about a database.
type Failure int

// The failures.
const (
	// Outage: a pooler or a router says that it cannot reach the server.
	Outage Failure = iota
	// Disconnection: one connection has ended, has timed out, or could not be made.
	Disconnection
	// Refusal: it may be serving others, but will not do this.
	Refusal
	// Exhaustion is a refusal that can end by itself, as for want of connections.
	Exhaustion
	// ReadOnly is a refusal by a server that takes no writes, which a switchover can end.
	ReadOnly
	// Contention: another transaction is in the way, and nothing was done.
	Contention
	// NoSchema: a table is missing.
	NoSchema
	// Aborted: the application has rolled its transaction back, or a statement has failed in it.
	Aborted
)
