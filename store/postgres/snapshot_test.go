package postgres_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/postgres"
)

func exec(t *testing.T, conn *pgx.Conn, sql string) {
	t.Helper()
	_, err := conn.Exec(t.Context(), sql)
	expect.OK(t, err)
}

func TestATransactionWhoseSnapshotWouldPredateTheLockIsRefused(t *testing.T) {
	t.Parallel()
	url, key := testserver.PostgresDatabase(t), postgres.IntKey(1)
	conn, other := connect(t, url), connect(t, url)
	for _, level := range []pgx.TxIsoLevel{pgx.RepeatableRead, pgx.Serializable} {
		exec(t, conn, "SET default_transaction_isolation = '"+string(level)+"'")
		tx, err := conn.Begin(t.Context())
		expect.OK(t, err)
		for _, err := range []error{
			postgres.LockTx(t.Context(), tx, key), postgres.TryLockTx(t.Context(), tx, key, postgres.Shared()),
			postgres.LockConn(t.Context(), conn, key), postgres.TryLockConn(t.Context(), conn, key),
		} {
			if expect.Is(t, err, core.ErrInvalid); !strings.Contains(err.Error(), strings.ToUpper(string(level))) {
				t.Errorf("%q does not name the level", err)
			}
		}
		expect.OK(t, postgres.TryLockConn(t.Context(), other, key))
		expect.OK(t, postgres.UnlockConn(t.Context(), other, key))
		expect.OK(t, tx.Commit(t.Context()))

		// A lock from before the transaction is what such a level needs.
		expect.OK(t, postgres.LockConn(t.Context(), conn, key))
		expect.OK(t, pgx.BeginFunc(t.Context(), conn, func(pgx.Tx) error { return postgres.UnlockConn(t.Context(), conn, key) }))
	}
}

func TestAWaitLetsTheHolderBuildAnIndexConcurrently(t *testing.T) {
	t.Parallel()
	url, key := testserver.PostgresDatabase(t), postgres.NameKey("migrate")
	holder, waiter := connect(t, url), connect(t, url)
	exec(t, holder, "CREATE TABLE accounts (id int)")
	expect.OK(t, postgres.LockConn(t.Context(), holder, key))
	granted := waitingIn(t, holder, func() error { return postgres.LockConn(t.Context(), waiter, key) })
	exec(t, holder, "CREATE INDEX CONCURRENTLY ON accounts (id)")
	expect.OK(t, postgres.UnlockConn(t.Context(), holder, key))
	expect.OK(t, testserver.Receive(t, granted))
	expect.OK(t, postgres.UnlockConn(t.Context(), waiter, key))
	expect.Is(t, postgres.UnlockConn(t.Context(), waiter, key), core.ErrLost)
}

func wantState(t *testing.T, err error, state string) {
	t.Helper()
	if fromServer, ok := errors.AsType[*pgconn.PgError](err); !ok || fromServer.Code != state {
		t.Errorf("got %v, want the state %s", err, state)
	}
}

func TestADeadlockOfTwoConnectionsEndsAWait(t *testing.T) {
	t.Parallel()
	url := testserver.PostgresDatabase(t)
	conns := []*pgx.Conn{connect(t, url), connect(t, url)}
	keys := []postgres.Key{postgres.IntKey(-7), postgres.PairKey(-1, -2)}
	for i, conn := range conns {
		expect.OK(t, postgres.LockConn(t.Context(), conn, keys[i]))
	}
	outcomes := make(chan error)
	for i, conn := range conns {
		go func() {
			err := postgres.LockConn(t.Context(), conn, keys[1-i])
			outcomes <- errors.Join(err, postgres.UnlockConn(t.Context(), conn, keys[i]))
		}()
	}
	wantState(t, errors.Join(testserver.Receive(t, outcomes), testserver.Receive(t, outcomes)), "40P01")
}

func TestASessionsOwnTimeOutEndsAWait(t *testing.T) {
	t.Parallel()
	url, key := testserver.PostgresDatabase(t), postgres.IntKey(1)
	expect.OK(t, postgres.LockConn(t.Context(), connect(t, url), key))
	for setting, state := range map[string]string{"lock_timeout": "55P03", "statement_timeout": "57014"} {
		waiter := connect(t, url)
		exec(t, waiter, "SET "+setting+" = 700")
		wantState(t, postgres.LockConn(t.Context(), waiter, key), state)
	}
}

func TestReadersWhoseHoldsOverlapDoNotKeepAWriterOut(t *testing.T) {
	t.Parallel()
	url, key := testserver.PostgresDatabase(t), postgres.IntKey(1)
	first, second, writer := connect(t, url), connect(t, url), connect(t, url)
	expect.OK(t, postgres.LockConn(t.Context(), first, key, postgres.Shared()))
	granted := waitingIn(t, first, func() error { return postgres.LockConn(t.Context(), writer, key) })
	testserver.Eventually(t, "the writer to keep its place for longer than a slice", func() (kept bool) {
		const query = `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database()
			AND wait_event = 'advisory' AND query_start < clock_timestamp() - interval '1 s'`
		expect.OK(t, first.QueryRow(t.Context(), query).Scan(&kept))
		return kept
	})
	expect.Is(t, postgres.TryLockConn(t.Context(), second, key, postgres.Shared()), core.ErrBusy)
	expect.OK(t, postgres.UnlockConn(t.Context(), first, key, postgres.Shared()))
	expect.OK(t, testserver.Receive(t, granted))
}
