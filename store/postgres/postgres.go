package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// An Option says where the tables are. Give the same ones to [Migrate] and to [New].
type Option func(*dialect)

// WithSchema keeps the tables in a schema, which Migrate creates if it is missing. By default
// the connection's search path finds them.
func WithSchema(name string) Option {
	return func(d *dialect) {
		if d.schema = name; name == "" || len(name) > 63 || strings.ContainsAny(name, "\x00\n") {
			d.err = errors.New("postgres.WithSchema: a schema's name is one line of 1 to 63 bytes")
		}
	}
}

func newDialect(hasDatabase bool, opts []Option) (d dialect) {
	for _, opt := range opts {
		if opt == nil {
			return dialect{err: errors.New("a postgres option is nil")}
		}
		opt(&d)
	}
	if !hasDatabase {
		d.err = errors.New("the PostgreSQL pool is nil")
	}
	return d
}

// New returns the backend for [core.Open] on a pgx pool.
func New(pool *pgxpool.Pool, opts ...Option) core.Backend {
	d := newDialect(pool != nil, opts)
	return sqlstore.NewBackend(onPool{d, pool}, d.err)
}

// FromDB is [New] for database/sql, with any driver. That cannot listen, so its clients poll.
func FromDB(db *sql.DB, opts ...Option) core.Backend {
	d := newDialect(db != nil, opts)
	return sqlstore.NewBackend(onDB{d, sqlstore.StdPool{DB: db}}, d.err)
}

// Migrate creates the tables unless they exist. Any number of processes may call it at once.
func Migrate(ctx context.Context, pool *pgxpool.Pool, opts ...Option) error {
	d := newDialect(pool != nil, opts)
	return d.migrate(ctx, onPool{d, pool})
}

// MigrateDB is [Migrate] for database/sql.
func MigrateDB(ctx context.Context, db *sql.DB, opts ...Option) error {
	d := newDialect(db != nil, opts)
	return d.migrate(ctx, onDB{d, sqlstore.StdPool{DB: db}})
}

// SQL returns the statements that [Migrate] runs, for a migration tool of your own. They
// are safe to repeat.
func SQL(opts ...Option) (string, error) {
	d := newDialect(true, opts)
	if d.err != nil {
		return "", fmt.Errorf("%w: %w", core.ErrInvalid, d.err)
	}
	return d.createSchema() + d.inSchema(lockTables+valueTables), nil
}

func (d dialect) migrate(ctx context.Context, db sqlstore.Database) error {
	if d.err != nil {
		return fmt.Errorf("%w: %w", core.ErrInvalid, d.err)
	}
	m := sqlstore.Migration{Locks: d.inSchema(lockTables), Values: d.inSchema(valueTables), After: []string{"COMMIT"}}
	// CREATE SCHEMA needs a privilege on the database, even if the schema exists.
	found, _ := sqlstore.Query(ctx, db, "SELECT 1 FROM pg_namespace WHERE nspname = "+literal(d.schema))
	if len(found) == 0 {
		m.Locks = d.createSchema() + m.Locks
	}
	// IF NOT EXISTS does not allow for another transaction that is creating the same.
	m.Before = []string{"BEGIN ISOLATION LEVEL READ COMMITTED", fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", dialect{}.advisoryKey("migrate"))}
	return m.Run(ctx, db)
}

func (d dialect) createSchema() string {
	if d.schema == "" {
		return ""
	}
	return "CREATE SCHEMA IF NOT EXISTS " + pgx.Identifier{d.schema}.Sanitize() + ";\n"
}

func (d dialect) inSchema(script string) string {
	return strings.ReplaceAll(script, "{schema}", d.Table(""))
}

// Rows change all the time, so the tables leave room to do that in place, and are
// vacuumed by their number of dead rows however large they are.
const lockTables = `CREATE TABLE IF NOT EXISTS {schema}qlock_locks (
    name bytea PRIMARY KEY,
    expires bigint NOT NULL,
    records integer NOT NULL,
    data bytea NOT NULL
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX IF NOT EXISTS qlock_locks_by_expiry ON {schema}qlock_locks (expires);
CREATE TABLE IF NOT EXISTS {schema}qlock_requests (
    name bytea NOT NULL,
    id bytea NOT NULL,
    state smallint NOT NULL,
    place bytea NOT NULL,
    deadline bigint NOT NULL,
    job bytea NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (name, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX IF NOT EXISTS qlock_requests_by_place ON {schema}qlock_requests (name, state, place);
CREATE INDEX IF NOT EXISTS qlock_requests_by_deadline ON {schema}qlock_requests (name, deadline, id);
CREATE TABLE IF NOT EXISTS {schema}qlock_items (
    list bytea NOT NULL,
    item bytea NOT NULL,
    due bigint NOT NULL,
    expires bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (list, item)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX IF NOT EXISTS qlock_items_by_due ON {schema}qlock_items (list, due, item);
CREATE INDEX IF NOT EXISTS qlock_items_by_expiry ON {schema}qlock_items (expires);
CREATE TABLE IF NOT EXISTS {schema}qlock_schema (version integer NOT NULL);
INSERT INTO {schema}qlock_schema SELECT 1 WHERE NOT EXISTS (SELECT FROM {schema}qlock_schema);
`

const valueTables = `CREATE TABLE IF NOT EXISTS {schema}qlock_replies ` + valueColumns + `;
CREATE INDEX IF NOT EXISTS qlock_replies_by_expiry ON {schema}qlock_replies (expires);
CREATE TABLE IF NOT EXISTS {schema}qlock_cache ` + valueColumns + `;
CREATE INDEX IF NOT EXISTS qlock_cache_by_expiry ON {schema}qlock_cache (expires);
`

const valueColumns = `(
    id bytea PRIMARY KEY,
    expires bigint NOT NULL,
    head bytea NOT NULL,
    body bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02)`
