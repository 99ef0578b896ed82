package connect

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/store/mysql"
	"github.com/queuedlock/qlock/store/postgres"
	"github.com/queuedlock/qlock/store/sqlite"
)

// database is a SQL database that has answered.
type database struct {
	// name says where it is, without credentials.
	name    string
	backend core.Backend
	migrate func(context.Context) error
	close   func()
	// River needs the pool itself. At most one of these is set.
	postgres *pgxpool.Pool
	sqlite   *sql.DB
}

// openDatabase opens postgres://…, mysql://… or sqlite:PATH. It never quotes a
// server's URL, and adds that URL's passwords to those that are redacted.
func (c *Config) openDatabase(ctx context.Context, raw string) (*database, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	switch scheme, rest, _ := strings.Cut(raw, ":"); {
	case scheme == "sqlite" && rest != "":
		return c.openSQLite(ctx, strings.TrimPrefix(rest, "//"))
	case scheme == "mysql" || scheme == "mariadb":
		return c.openMySQL(ctx, raw)
	case (scheme == "postgres" || scheme == "postgresql") && strings.HasPrefix(rest, "//"):
		return c.openPostgres(ctx, raw)
	default:
		return nil, exit.Usagef("the database URL must be postgres://user:password@host/database, mysql://… or sqlite:PATH")
	}
}

func (c *Config) openPostgres(ctx context.Context, raw string) (*database, error) {
	config, err := pgxpool.ParseConfig(raw)
	if file, unreadable := errors.AsType[*fs.PathError](err); unreadable && !isCutShort(raw) {
		return nil, exit.Usagef("the PostgreSQL URL names a file that cannot be read: %w", file)
	}
	if err != nil || isCutShort(raw) { // err quotes the URL
		return nil, exit.Usagef("the PostgreSQL URL is malformed: check its port and options, and percent-encode any @ / ? # & %% or space in a password")
	}
	conn := config.ConnConfig
	c.passwords = append(c.passwords, conn.Password)
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, c.timeout)
	var opts []postgres.Option
	if schema, given := conn.RuntimeParams["qlock_schema"]; given {
		opts = append(opts, postgres.WithSchema(schema))
		delete(conn.RuntimeParams, "qlock_schema")
	}
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	d := &database{postgres: pool, backend: postgres.New(pool, opts...), close: pool.Close}
	d.name = net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port))) + "/" + conn.Database
	d.migrate = func(ctx context.Context) error { return postgres.Migrate(ctx, pool, opts...) }
	return c.reached(d, pool.Ping(ctx))
}

func (c *Config) openMySQL(ctx context.Context, raw string) (*database, error) {
	malformed := exit.Usagef("the MySQL URL is malformed: check its port, database and options, and percent-encode any @ / ? # & %% or space in a password")
	u, err := url.Parse(raw)
	if err != nil || isCutShort(raw) || u.Hostname() == "" || len(u.Path) < 2 {
		return nil, malformed
	}
	config, err := mysqldriver.ParseDSN("tcp(" + u.Host + ")" + u.EscapedPath() + "?" + u.RawQuery)
	if err != nil {
		return nil, malformed
	}
	config.User = u.User.Username()
	_ = mysqldriver.SetLogger(log.New(io.Discard, "", 0)) // it fails only for nil
	config.Passwd, _ = u.User.Password()
	c.passwords = append(c.passwords, config.Passwd)
	connector, err := mysqldriver.NewConnector(config)
	if err != nil {
		return nil, malformed
	}
	db := sql.OpenDB(connector)
	d := &database{name: u.Host + u.Path, backend: mysql.New(db), close: func() { _ = db.Close() }}
	d.migrate = func(ctx context.Context) error { return mysql.Migrate(ctx, db) }
	return c.reached(d, db.PingContext(ctx))
}

func (c *Config) openSQLite(ctx context.Context, path string) (*database, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	mode := "rw"
	if c.creates {
		mode = "rwc"
	} else if _, err := os.Stat(path); err != nil { // SQLite's own error names no cause
		return nil, &exit.Error{Code: exit.Unavailable, Err: fmt.Errorf("cannot open the database: %w", err)}
	}
	// Only a URI can ask for mode=rw, which creates no file.
	uri := url.URL{
		Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: fmt.Sprintf("mode=%s&_pragma=busy_timeout(%d)", mode, c.timeout.Milliseconds()),
	}
	db, err := sql.Open("sqlite", uri.String())
	if err != nil {
		return nil, err
	}
	d := &database{name: path, sqlite: db, backend: sqlite.New(db), close: func() { _ = db.Close() }}
	d.migrate = func(ctx context.Context) error { return sqlite.Migrate(ctx, db) }
	db.SetMaxOpenConns(1)                                 // SQLite has one writer
	_, err = db.ExecContext(ctx, "PRAGMA schema_version") // a ping would not read the file
	return c.reached(d, err)
}

// reached returns d, or closes it if its first call gave err.
func (c *Config) reached(d *database, err error) (*database, error) {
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
	return nil, &exit.Error{Code: exit.Unavailable, Err: fmt.Errorf("cannot open the database %s: %w", d.name, err)}
}
