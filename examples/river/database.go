package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/store/postgres"
	"github.com/queuedlock/qlock/store/sqlite"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	_ "modernc.org/sqlite"
)

// database is a temporary home for River's tables and the locks'.
type database[TTx any] struct {
	driver       riverdriver.Driver[TTx]
	schema       string
	locks        core.Backend
	migrateLocks func(context.Context) error
	close        func() // also deletes the tables
}

func openSQLite() (*database[*sql.Tx], error) {
	dir, err := os.MkdirTemp("", "qlock-example-")
	if err != nil {
		return nil, err
	}
	pool, err := sql.Open("sqlite", filepath.Join(dir, "river.db")+"?_pragma=synchronous(OFF)&_pragma=busy_timeout(5000)")
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	pool.SetMaxOpenConns(1) // SQLite has one writer
	// With a file of their own, the locks never wait for River's transactions.
	locks, err := sql.Open("sqlite", filepath.Join(dir, "locks.db"))
	if err != nil {
		return nil, errors.Join(err, pool.Close(), os.RemoveAll(dir))
	}
	return &database[*sql.Tx]{
		driver: riversqlite.New(pool), locks: sqlite.New(locks),
		migrateLocks: func(ctx context.Context) error { return sqlite.Migrate(ctx, locks) },
		close:        func() { _, _, _ = pool.Close(), locks.Close(), os.RemoveAll(dir) },
	}, nil
}

func openPostgres(ctx context.Context, url, schema string) (*database[pgx.Tx], error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("read the PostgreSQL URL: %w", err)
	}
	if _, err := pool.Exec(ctx, "CREATE SCHEMA "+schema); err != nil {
		pool.Close()
		return nil, fmt.Errorf("create a schema in PostgreSQL: %w", err)
	}
	return &database[pgx.Tx]{
		driver: riverpgxv5.New(pool), schema: schema, locks: postgres.New(pool, postgres.WithSchema(schema)),
		migrateLocks: func(ctx context.Context) error { return postgres.Migrate(ctx, pool, postgres.WithSchema(schema)) },
		close: func() {
			_, _ = pool.Exec(ctx, "DROP SCHEMA "+schema+" CASCADE")
			pool.Close()
		},
	}, nil
}

func (db *database[TTx]) migrate(ctx context.Context) error {
	migrator, err := rivermigrate.New(db.driver, &rivermigrate.Config{Schema: db.schema, Logger: logger})
	if err != nil {
		return err
	}
	if _, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return err
	}
	return db.migrateLocks(ctx)
}
