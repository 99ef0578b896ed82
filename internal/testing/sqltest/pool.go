package sqltest

import (
	"context"
	"strconv"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/store/mysql"
	"github.com/queuedlock/qlock/store/postgres"
	"github.com/queuedlock/qlock/store/sqlite"
)

// Pool is an application's pool of connections, which it shares with its locks.
type Pool struct {
	Backend core.Backend

	size  int
	take  func(context.Context) (giveBack func(), _ error)
	close func()
}

// Pool returns a pool of at most size connections, which is closed when the test ends.
func (d Database) Pool(tb testing.TB, size int) Pool {
	tb.Helper()
	pool, err := d.openPool(size)
	expect.OK(tb, err)
	tb.Cleanup(pool.close)
	return pool
}

func (d Database) openPool(size int) (Pool, error) {
	if d.Kind == Postgres || d.Kind == PgBouncer {
		pool, err := pgxpool.New(context.Background(), d.With("pool_max_conns="+strconv.Itoa(size)).Addr)
		take := func(ctx context.Context) (func(), error) {
			conn, err := pool.Acquire(ctx)
			return conn.Release, err
		}
		return Pool{postgres.New(pool), size, take, pool.Close}, err
	}
	db, err := d.open()
	if err != nil {
		return Pool{}, err
	}
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	pool := Pool{size: size, close: func() { _ = db.Close() }}
	pool.take = func(ctx context.Context) (func(), error) {
		conn, err := db.Conn(ctx)
		return func() { _ = conn.Close() }, err
	}
	switch d.Kind {
	case MariaDB:
		pool.Backend = mysql.New(db)
	case SQLite:
		pool.Backend = sqlite.New(db)
	default:
		pool.Backend = postgres.FromDB(db)
	}
	return pool, nil
}

// Client returns a client that is closed when the test ends.
func (p Pool) Client(tb testing.TB, opts ...core.ClientOption) *core.Client {
	tb.Helper()
	locks, err := core.Open(p.Backend, opts...)
	expect.OK(tb, err)
	tb.Cleanup(func() { _ = locks.Close() })
	return locks
}

// Take takes one connection, until giveBack is called.
func (p Pool) Take(ctx context.Context) (giveBack func(), _ error) { return p.take(ctx) }

// Fill takes every connection, until free is called or the test ends.
func (p Pool) Fill(tb testing.TB) (free func()) {
	tb.Helper()
	var taken []func()
	free = sync.OnceFunc(func() {
		for _, giveBack := range taken {
			giveBack()
		}
	})
	tb.Cleanup(free)
	for range p.size {
		giveBack, err := p.take(tb.Context())
		expect.OK(tb, err)
		taken = append(taken, giveBack)
	}
	return free
}
