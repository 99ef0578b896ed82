// Package tempdb gives the examples a temporary database with River's tables and qlock's.
package tempdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/store/postgres"
	"github.com/queuedlock/qlock/store/sqlite"
)

// FlagUsage describes an example's -postgres flag.
const FlagUsage = "`URL` of a PostgreSQL database, which gets a temporary schema (default: embedded SQLite)"

// Logger prints only errors.
var Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

// DB is one pool of connections, in the forms that its users want. TTx is its type of transaction.
type DB[TTx any] struct {
	SQL     *sql.DB
	River   riverdriver.Driver[TTx]
	Backend core.Backend
	// ExecTx runs a statement in a transaction.
	ExecTx func(ctx context.Context, tx TTx, statement string, args ...any) error
	// Close also deletes the tables.
	Close func()
}

// SQLite returns a database in a new file.
func SQLite(ctx context.Context) (*DB[*sql.Tx], error) {
	dir, err := os.MkdirTemp("", "qlock-example-")
	if err != nil {
		return nil, err
	}
	pool, err := sql.Open("sqlite", filepath.Join(dir, "example.db")+"?_pragma=synchronous(OFF)&_pragma=busy_timeout(5000)")
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	pool.SetMaxOpenConns(1) // SQLite has one writer
	db := &DB[*sql.Tx]{
		SQL: pool, River: riversqlite.New(pool), Backend: sqlite.New(pool),
		ExecTx: func(ctx context.Context, tx *sql.Tx, statement string, args ...any) error {
			_, err := tx.ExecContext(ctx, statement, args...)
			return err
		},
		Close: func() { _, _ = pool.Close(), os.RemoveAll(dir) },
	}
	return db.migrate(ctx, func() error { return sqlite.Migrate(ctx, pool) })
}

// Postgres returns a database in a new schema.
func Postgres(ctx context.Context, url string) (*DB[pgx.Tx], error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("read the PostgreSQL URL: %w", err)
	}
	schema := "qlock_example_" + strings.ToLower(rand.Text()[:8])
	config.ConnConfig.RuntimeParams["search_path"] = schema
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if _, err := pool.Exec(ctx, "CREATE SCHEMA "+schema); err != nil {
		pool.Close()
		return nil, fmt.Errorf("create a schema in PostgreSQL: %w", err)
	}
	db := &DB[pgx.Tx]{
		SQL: stdlib.OpenDBFromPool(pool), River: riverpgxv5.New(pool), Backend: postgres.New(pool),
		ExecTx: func(ctx context.Context, tx pgx.Tx, statement string, args ...any) error {
			_, err := tx.Exec(ctx, statement, args...)
			return err
		},
	}
	db.Close = func() {
		_, _ = pool.Exec(ctx, "DROP SCHEMA "+schema+" CASCADE")
		_ = db.SQL.Close()
		pool.Close()
	}
	return db.migrate(ctx, func() error { return postgres.Migrate(ctx, pool) })
}

// migrate creates qlock's tables and River's, or closes the database.
func (db *DB[TTx]) migrate(ctx context.Context, qlockTables func() error) (*DB[TTx], error) {
	migrator, err := rivermigrate.New(db.River, &rivermigrate.Config{Logger: Logger})
	if err == nil {
		err = qlockTables()
	}
	if err == nil {
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}
