package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "modernc.org/sqlite" // the driver "sqlite"
)

// database is a SQL database that has answered. One of postgres and sqlite is set.
type database struct {
	postgres *pgxpool.Pool
	sqlite   *sql.DB
	// name says where it is, without credentials.
	name string
}

func (d *database) close() {
	if d.postgres != nil {
		d.postgres.Close()
	} else {
		_ = d.sqlite.Close()
	}
}

// openDatabase opens postgres://… or sqlite:PATH. It creates nothing, never quotes
// a PostgreSQL URL, and adds that URL's passwords to those that are redacted.
func (c *connection) openDatabase(ctx context.Context, raw string) (*database, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	switch scheme, rest, _ := strings.Cut(raw, ":"); {
	case scheme == "sqlite" && rest != "":
		return c.openSQLite(ctx, rest)
	case (scheme == "postgres" || scheme == "postgresql") && strings.HasPrefix(rest, "//"):
		return c.openPostgres(ctx, raw)
	default:
		return nil, usage("the database URL must be postgres://user:password@host/database or sqlite:PATH")
	}
}

func (c *connection) openPostgres(ctx context.Context, raw string) (*database, error) {
	config, err := pgxpool.ParseConfig(raw)
	if file, unreadable := errors.AsType[*fs.PathError](err); unreadable && !isCutShort(raw) {
		return nil, usage("the PostgreSQL URL names a file that cannot be read: %w", file)
	}
	if err != nil || isCutShort(raw) { // err quotes the URL
		return nil, usage("the PostgreSQL URL is malformed: check its port and options, and percent-encode any @ / ? # & %% or space in a password")
	}
	conn := config.ConnConfig
	c.passwords = append(c.passwords, conn.Password)
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, c.timeout)
	d := &database{name: net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port))) + "/" + conn.Database}
	if d.postgres, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return nil, err
	}
	return c.reached(d, d.postgres.Ping(ctx))
}

func (c *connection) openSQLite(ctx context.Context, path string) (*database, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); err != nil { // SQLite's own error names no cause
		return nil, &exitError{code: exitUnavailable, err: fmt.Errorf("cannot open the database: %w", err)}
	}
	// Only a URI can ask for mode=rw, which creates no file.
	uri := url.URL{
		Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: fmt.Sprintf("mode=rw&_pragma=busy_timeout(%d)", c.timeout.Milliseconds()),
	}
	d := &database{name: path}
	if d.sqlite, err = sql.Open("sqlite", uri.String()); err != nil {
		return nil, err
	}
	d.sqlite.SetMaxOpenConns(1)                                 // SQLite has one writer
	_, err = d.sqlite.ExecContext(ctx, "PRAGMA schema_version") // a ping would not read the file
	return c.reached(d, err)
}

// reached returns d, or closes it if its first call gave err.
func (c *connection) reached(d *database, err error) (*database, error) {
	if err == nil {
		return d, nil
	}
	d.close()
	switch {
	case errors.Is(err, context.Canceled):
		return nil, err
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer within %v", c.timeout)
	}
	return nil, &exitError{code: exitUnavailable, err: fmt.Errorf("cannot open the database %s: %w", d.name, err)}
}
