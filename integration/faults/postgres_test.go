package faults

import (
	"context"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/postgres"
)

// onPostgres has no fault that loses data, so the judge excuses no hold for one.
func onPostgres(t *testing.T) topology {
	server := testserver.StartDurablePostgres(t)
	db := sqltest.Database{Kind: sqltest.Postgres, Addr: server.URL}
	expect.OK(t, db.Migrate(t.Context()))
	return topology{
		endpoint: endpoint{Addrs: []string{server.Addr}, Postgres: server.URL},
		faults: []fault{
			{"restart", func(*run) { server.Crash(t, downtime) }},
			{"killed backends", func(*run) {
				for range 5 {
					db.Exec(t, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()")
					time.Sleep(liveness / 5)
				}
			}},
			{"SIGSTOP inside a transaction", func(r *run) { stopInsideTransaction(r, server.URL) }},
		},
	}
}

// stopInsideTransaction stops workers until it has caught one that has names locked.
func stopInsideTransaction(r *run, url string) {
	conn, err := pgx.Connect(r.t.Context(), url)
	expect.OK(r.t, err)
	defer conn.Close(r.t.Context())
	const query = `SELECT EXISTS (SELECT FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory' AND granted
		AND state = 'idle in transaction' AND state_change < clock_timestamp() - interval '30 ms')`
	r.within("a worker is caught inside a transaction", func() (caught bool) {
		child := r.anyWorker().child
		child.Signal(syscall.SIGSTOP)
		defer child.Signal(syscall.SIGCONT)
		time.Sleep(60 * time.Millisecond)
		if expect.OK(r.t, conn.QueryRow(r.t.Context(), query).Scan(&caught)); caught {
			time.Sleep(outage)
		}
		return caught
	})
}

// openPostgres returns a client of the locks at url, which it reaches by dial.
func openPostgres(url string, dial func(context.Context, string, string) (net.Conn, error), opts ...core.ClientOption) (_ *core.Client, closePool func(), _ error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, nil, err
	}
	config.ConnConfig.DialFunc, config.ConnConfig.ConnectTimeout, config.MaxConns = dial, liveness, 6
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, nil, err
	}
	locks, err := core.Open(postgres.New(pool), opts...)
	return locks, pool.Close, err
}
