package topologies

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/mysql"
	"github.com/queuedlock/qlock/store/postgres"
)

// hookedClient returns a client that calls fetch for each new connection, as for a password,
// and the link between it and its server.
type hookedClient func(t *testing.T, fetch func() error) (*core.Client, *testserver.Proxy)

var hasty = []core.ClientOption{core.WithLogger(zap.NewNop()), core.WithBreaker(core.Breaker{Timeout: 1500 * time.Millisecond, Failures: 1})}

func hookedSQL(kind sqltest.Kind, backend func(t *testing.T, addr string, fetch func() error) core.Backend) hookedClient {
	return func(t *testing.T, fetch func() error) (*core.Client, *testserver.Proxy) {
		db, link := kind.Start(t).Proxied(t)
		locks, err := core.Open(backend(t, db.Addr, fetch), hasty...)
		expect.OK(t, err)
		return closing(t, locks), link
	}
}

func hookedPool(t *testing.T, addr string, hook func(*pgxpool.Config)) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(addr)
	expect.OK(t, err)
	hook(config)
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	expect.OK(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func pgxConnector(t *testing.T, addr string, opts ...stdlib.OptionOpenDB) driver.Connector {
	config, err := pgx.ParseConfig(addr)
	expect.OK(t, err)
	return stdlib.GetConnector(*config, opts...)
}

func mysqlConnector(t *testing.T, addr string, opts ...mysqldriver.Option) driver.Connector {
	config, err := mysqldriver.ParseDSN(addr)
	expect.OK(t, err)
	expect.OK(t, config.Apply(opts...))
	connector, err := mysqldriver.NewConnector(config)
	expect.OK(t, err)
	return connector
}

type ownConnector struct {
	driver.Connector
	fetch func() error
}

func (c ownConnector) Connect(ctx context.Context) (driver.Conn, error) {
	if err := c.fetch(); err != nil {
		return nil, err
	}
	return c.Connector.Connect(ctx)
}

func hookedRedis(hook func(o *redis.Options, fetch func() error)) hookedClient {
	return func(t *testing.T, fetch func() error) (*core.Client, *testserver.Proxy) {
		link := testserver.NewProxy(t, testserver.StartRedis(t).Addr)
		options := &redis.Options{Addr: link.Addr}
		hook(options, fetch)
		return locktest.Client(t, closing(t, redis.NewClient(options)), hasty...), link
	}
}

var hookedClients = map[string]hookedClient{
	"pgxpool before": hookedSQL(sqltest.Postgres, func(t *testing.T, addr string, fetch func() error) core.Backend {
		return postgres.New(hookedPool(t, addr, func(c *pgxpool.Config) {
			c.BeforeConnect = func(context.Context, *pgx.ConnConfig) error { return fetch() }
		}))
	}),
	"pgxpool after": hookedSQL(sqltest.Postgres, func(t *testing.T, addr string, fetch func() error) core.Backend {
		return postgres.New(hookedPool(t, addr, func(c *pgxpool.Config) {
			c.AfterConnect = func(context.Context, *pgx.Conn) error { return fetch() }
		}))
	}),
	"pgx stdlib": hookedSQL(sqltest.Postgres, func(t *testing.T, addr string, fetch func() error) core.Backend {
		before := stdlib.OptionBeforeConnect(func(context.Context, *pgx.ConnConfig) error { return fetch() })
		return postgres.FromDB(closing(t, sql.OpenDB(pgxConnector(t, addr, before))))
	}),
	"pgx connector": hookedSQL(sqltest.Postgres, func(t *testing.T, addr string, fetch func() error) core.Backend {
		return postgres.FromDB(closing(t, sql.OpenDB(ownConnector{pgxConnector(t, addr), fetch})))
	}),
	"mysql before": hookedSQL(sqltest.MariaDB, func(t *testing.T, addr string, fetch func() error) core.Backend {
		before := mysqldriver.BeforeConnect(func(context.Context, *mysqldriver.Config) error { return fetch() })
		return mysql.New(closing(t, sql.OpenDB(mysqlConnector(t, addr, before))))
	}),
	"mysql connector": hookedSQL(sqltest.MariaDB, func(t *testing.T, addr string, fetch func() error) core.Backend {
		return mysql.New(closing(t, sql.OpenDB(ownConnector{mysqlConnector(t, addr), fetch})))
	}),
	"redis provider": hookedRedis(func(o *redis.Options, fetch func() error) {
		o.CredentialsProviderContext = func(context.Context) (string, string, error) { return "", "", fetch() }
	}),
	"redis OnConnect": hookedRedis(func(o *redis.Options, fetch func() error) {
		o.OnConnect = func(context.Context, *redis.Conn) error { return fetch() }
	}),
	"redis cluster": func(t *testing.T, fetch func() error) (*core.Client, *testserver.Proxy) {
		link := testserver.NewProxy(t, testserver.StartCluster(t, 1, false).Shards[0].Primary.Addr)
		return locktest.Client(t, closing(t, redis.NewClusterClient(&redis.ClusterOptions{
			Addrs:                      []string{link.Addr},
			CredentialsProviderContext: func(context.Context) (string, string, error) { return "", "", fetch() },
		})), hasty...), link
	},
}

var errRan = errors.New("the work ran")

func failOpen(t *testing.T, locks *core.Client) error {
	return locks.Do(t.Context(), "k", func(context.Context) error { return errRan }, core.FailOpen(), core.WithWait(0))
}

func TestAPasswordServiceOutOfReachIsNoOutage(t *testing.T) {
	for name, connect := range hookedClients {
		for _, fault := range []string{"refuses", "refuses, wrapped", "hangs"} {
			t.Run(name+" "+fault, func(t *testing.T) {
				t.Parallel()
				service := testserver.FreeAddr(t)
				locks, _ := connect(t, func() error {
					if fault == "hangs" {
						<-t.Context().Done()
					}
					conn, err := net.Dial("tcp", service)
					if err == nil {
						return errors.Join(errors.New("the port has been taken"), conn.Close())
					}
					if fault == "refuses" {
						return err
					}
					return fmt.Errorf("fetch password from upstream: %w", err) // in words that a proxy of Redis has too
				})
				for range 2 { // the first may open the breaker
					if err := failOpen(t, locks); !errors.Is(err, core.ErrRefused) {
						t.Errorf("got %v, want a refusal", err)
					}
				}
			})
		}
	}
}

func TestAServerOutOfReachIsAnOutageDespiteHooks(t *testing.T) {
	for name, connect := range hookedClients {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			locks, link := connect(t, func() error { return nil })
			link.Redirect(testserver.FreeAddr(t))
			want := errRan
			if name == "mysql connector" { // whose errors do not say what was dialled
				want = core.ErrRefused
			}
			if err := failOpen(t, locks); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		})
	}
}

func TestAServerOutOfReachIsAnOutageOnLibPQ(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("postgres", "postgres://nobody@"+testserver.FreeAddr(t)+"/none?sslmode=disable")
	expect.OK(t, err)
	locks, err := core.Open(postgres.FromDB(closing(t, db)), hasty...)
	expect.OK(t, err)
	if err := failOpen(t, closing(t, locks)); !errors.Is(err, errRan) {
		t.Errorf("got %v, want the work to run", err)
	}
}
