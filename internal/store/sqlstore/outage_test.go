package sqlstore_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

var (
	quiet = core.WithLogger(zap.NewNop())
	// errRan is what the work of failOpen returns.
	errRan = errors.New("the work ran")
)

// failOpen asks for a lock with work that runs in an outage too.
func failOpen(t *testing.T, locks *core.Client, name string) error {
	return locks.Do(t.Context(), name, func(context.Context) error { return errRan }, core.FailOpen(), core.WithWait(0))
}

func TestAFailureOfTLSIsNoOutage(t *testing.T) {
	sqltest.EachKind(t, sqltest.Drivers, func(t *testing.T, kind sqltest.Kind) {
		db := sqltest.Database{Kind: kind}
		if kind == sqltest.MariaDB {
			db = kind.Start(t).With("tls=true")
		} else {
			db.Addr = strings.Replace(testserver.StartPostgresTLS(t), "sslmode=disable", "sslmode=verify-full", 1)
			// A name often has an address on which nothing listens, as localhost has for IPv6.
			db.Addr = strings.Replace(db.Addr, "@", "@"+testserver.FreeAddr(t)+",", 1)
		}
		err := failOpen(t, db.Client(t, quiet), "k")
		if expect.Is(t, err, core.ErrRefused); !strings.Contains(strings.ToLower(err.Error()), "tls") {
			t.Errorf("%q does not name the cause", err)
		}
	})
}

// stall has the store's transactions hang until the test ends, on a server that is up.
func stall(t *testing.T, db sqltest.Database) {
	statements, connections := []string{"BEGIN IMMEDIATE"}, 1
	switch db.Kind {
	case sqltest.Postgres, sqltest.PostgresSQL:
		statements = []string{
			"CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(10); RETURN NULL; END'",
			"CREATE TRIGGER stall BEFORE INSERT ON qlock_locks EXECUTE FUNCTION stall()",
		}
	case sqltest.PgBouncer:
		statements, connections = []string{"BEGIN"}, testserver.PgBouncerPoolSize
	case sqltest.MariaDB:
		statements = []string{"LOCK TABLES qlock_locks WRITE"}
	case sqltest.SQLite:
	}
	pool := db.DB(t)
	pool.SetMaxIdleConns(0)
	for range connections {
		conn, err := pool.Conn(t.Context())
		expect.OK(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		for _, statement := range statements {
			_, err := conn.ExecContext(t.Context(), statement)
			expect.OK(t, err)
		}
	}
}

func TestAServerThatAnswersButStallsTransactionsIsNoOutage(t *testing.T) {
	sqltest.Each(t, sqltest.All, func(t *testing.T, db sqltest.Database) {
		if db.Kind == sqltest.SQLite {
			db = db.With("_pragma=busy_timeout(60000)")
		}
		locks := db.Client(t, quiet)
		expect.OK(t, locks.Do(t.Context(), "k", func(context.Context) error { return nil }))
		stall(t, db)
		const callers = 6 // some of whom queue behind the stalled batches
		outcomes := make(chan error, callers)
		for i := range callers {
			time.AfterFunc(time.Duration(i)*20*time.Millisecond, func() { outcomes <- failOpen(t, locks, strconv.Itoa(i)) })
		}
		for range callers {
			expect.Is(t, testserver.Receive(t, outcomes), core.ErrRefused)
		}
	})
}

func TestConnectionsThatHaveEndedAreNoOutage(t *testing.T) {
	sqltest.Each(t, sqltest.Drivers, func(t *testing.T, direct sqltest.Database) {
		locktest.Hold(t, direct.Client(t), "k")
		db, proxy := direct.Proxied(t)
		pool := db.Pool(t, 12)
		pool.Fill(t)()
		pool.Fill(t)() // pgx tests a connection before its second use, but not before a third soon after
		proxy.Cut()
		expect.Is(t, failOpen(t, pool.Client(t, quiet), "k"), core.ErrBusy)
	})
}

func TestAServerOutOfReachIsAnOutage(t *testing.T) {
	for name, fault := range map[string]func(*testing.T, sqltest.Database, *testserver.Proxy) sqltest.Pool{
		"silent behind a small pool": func(t *testing.T, db sqltest.Database, proxy *testserver.Proxy) sqltest.Pool {
			pool := db.Pool(t, 1)
			pool.Fill(t)
			proxy.Blackhole()
			return pool
		},
		"the driver gives up connecting": func(t *testing.T, db sqltest.Database, proxy *testserver.Proxy) sqltest.Pool {
			proxy.Blackhole()
			if db.Kind == sqltest.MariaDB {
				return db.With("readTimeout=200ms").Pool(t, 4)
			}
			return db.With("connect_timeout=1").Pool(t, 4)
		},
		"a proxy hangs up": func(t *testing.T, db sqltest.Database, proxy *testserver.Proxy) sqltest.Pool {
			proxy.Redirect(testserver.FreeAddr(t))
			return db.Pool(t, 4)
		},
		"nothing listens": func(t *testing.T, db sqltest.Database, _ *testserver.Proxy) sqltest.Pool {
			db.Addr = strings.Replace(db.Addr, db.Host(), testserver.FreeAddr(t), 1)
			return db.Pool(t, 4)
		},
	} {
		t.Run(name, func(t *testing.T) {
			sqltest.Each(t, sqltest.Drivers, func(t *testing.T, direct sqltest.Database) {
				db, proxy := direct.Proxied(t)
				locks := fault(t, db, proxy).Client(t, quiet, core.WithBreaker(core.Breaker{Timeout: 1500 * time.Millisecond}))
				defer proxy.Resume()
				expect.Is(t, failOpen(t, locks, "k"), errRan)
			})
		})
	}
}

func TestAPoolerWhoseServerIsDownIsAnOutage(t *testing.T) {
	t.Parallel()
	db, proxy := sqltest.Postgres.Start(t).Proxied(t)
	pooled := sqltest.Database{Kind: sqltest.PgBouncer, Addr: testserver.StartPgBouncer(t, db.Addr, "transaction")}
	locks := pooled.Client(t, quiet)
	locktest.Hold(t, locks, "k")
	proxy.Redirect(testserver.FreeAddr(t))
	proxy.Cut()
	testserver.Eventually(t, "the pooler to say so", func() bool { return errors.Is(failOpen(t, locks, "k"), errRan) })
}
