package postgres_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/postgres"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, url string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), url)
	expect.OK(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

func TestSchemasKeepLocksApartAndTheExportedSQLIsEnough(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), testserver.PostgresDatabase(t))
	expect.OK(t, err)
	defer pool.Close()
	odd, byHand := postgres.WithSchema(`Odd"; name`), postgres.WithSchema("by_hand")
	expect.OK(t, postgres.Migrate(t.Context(), pool, odd))
	script, err := postgres.SQL(byHand)
	expect.OK(t, err)
	_, err = pool.Exec(t.Context(), script+script)
	expect.OK(t, err)
	for _, schema := range []postgres.Option{odd, byHand} {
		locks, err := core.Open(postgres.New(pool, schema))
		expect.OK(t, err)
		defer locks.Close()
		locktest.Hold(t, locks, "k")
		found, err := locks.Check(t.Context())
		expect.OK(t, err)
		// The tests' server does not wait for its disk.
		if dangers := slices.DeleteFunc(found, func(f core.Finding) bool { return !f.Danger }); len(dangers) != 1 || !strings.Contains(dangers[0].Detail, "synchronous_commit off") {
			t.Errorf("the dangers are %+v", dangers)
		}
	}
	_, err = core.Open(postgres.New(nil))
	expect.Is(t, err, core.ErrInvalid)
	expect.Is(t, postgres.Migrate(t.Context(), pool, postgres.WithSchema("")), core.ErrInvalid)
}

func TestNamesMapAsInDotNet(t *testing.T) {
	for name, want := range map[string]postgres.Key{
		"a":                     postgres.PairKey(-1023410177, -1),
		"account:7":             postgres.PairKey(-1014030594, -1145423250),
		"account:42":            postgres.IntKey(9022952772223444215),
		"00000003,ffffffff":     postgres.PairKey(3, -1),
		"00000000000000FF":      postgres.IntKey(255),
		strings.Repeat("漢", 18): postgres.IntKey(-5707277204051710361),
	} {
		if got := postgres.NameKey(name); got != want {
			t.Errorf("%q has the key %v, want %v", name, got, want)
		}
	}
}

// waitingIn starts lock, and returns once the server has a waiter.
func waitingIn(t *testing.T, watcher *pgx.Conn, lock func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- lock() }()
	testserver.Eventually(t, "the wait to begin", func() (waits bool) {
		const query = "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database ON oid = database WHERE NOT granted AND datname = current_database())"
		return watcher.QueryRow(t.Context(), query).Scan(&waits) == nil && waits
	})
	return done
}

func TestATransactionsLockEndsWithItAndACancelledWaitLeavesItUsable(t *testing.T) {
	t.Parallel()
	url, key := testserver.PostgresDatabase(t), postgres.NameKey("account:7")
	first, err := connect(t, url).Begin(t.Context())
	expect.OK(t, err)
	second, err := connect(t, url).Begin(t.Context())
	expect.OK(t, err)
	watcher := connect(t, url)
	expect.OK(t, postgres.LockTx(t.Context(), first, key))
	expect.Is(t, postgres.TryLockTx(t.Context(), second, key, postgres.Shared()), core.ErrBusy)

	ctx, cancel := context.WithCancel(t.Context())
	done := waitingIn(t, watcher, func() error { return postgres.LockTx(ctx, second, key) })
	cancel()
	expect.Is(t, testserver.Receive(t, done), context.Canceled)

	done = waitingIn(t, watcher, func() error { return postgres.LockTx(t.Context(), second, key) })
	expect.OK(t, first.Commit(t.Context()))
	expect.OK(t, testserver.Receive(t, done))
	expect.Is(t, postgres.TryLockConn(t.Context(), watcher, key), core.ErrBusy)
	expect.OK(t, second.Commit(t.Context()))
	expect.OK(t, postgres.TryLockConn(t.Context(), watcher, key))
}

func TestAConnectionsLockIsSharedOrExclusiveAndNeverLeftByACancelledWait(t *testing.T) {
	t.Parallel()
	url, key, shared := testserver.PostgresDatabase(t), postgres.IntKey(math.MinInt64), postgres.Shared()
	a, b := connect(t, url), connect(t, url)
	for _, conn := range []*pgx.Conn{a, b} {
		expect.OK(t, postgres.LockConn(t.Context(), conn, key, shared))
	}
	expect.OK(t, postgres.UnlockConn(t.Context(), b, key, shared))
	expect.Is(t, postgres.UnlockConn(t.Context(), b, key, shared), core.ErrLost)
	expect.OK(t, postgres.TryLockConn(t.Context(), b, postgres.PairKey(math.MinInt32, 0)))
	for range 20 { // the cancellation races with the grant
		ctx, cancel := context.WithCancel(t.Context())
		done := waitingIn(t, a, func() error { return postgres.LockConn(ctx, b, key) })
		go cancel()
		expect.OK(t, postgres.UnlockConn(t.Context(), a, key, shared))
		if err := testserver.Receive(t, done); err == nil {
			expect.OK(t, postgres.UnlockConn(ctx, b, key))
		} else {
			expect.Is(t, err, context.Canceled)
		}
		expect.OK(t, postgres.TryLockConn(t.Context(), a, key, shared))
	}
}

func TestAFinishedTransactionTakesNoLock(t *testing.T) {
	t.Parallel()
	tx, err := connect(t, testserver.PostgresDatabase(t)).Begin(t.Context())
	expect.OK(t, err)
	expect.OK(t, tx.Commit(t.Context()))
	expect.Is(t, postgres.LockTx(t.Context(), tx, postgres.IntKey(1)), pgx.ErrTxClosed)
	expect.Is(t, postgres.TryLockTx(t.Context(), tx, postgres.IntKey(1)), pgx.ErrTxClosed)
}
