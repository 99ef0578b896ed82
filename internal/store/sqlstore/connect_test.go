package sqlstore_test

import (
	"crypto/rand"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/postgres"
	"github.com/queuedlock/qlock/store/sqlite"
)

func TestHoldersKeepTheirLeasesAndReleaseWhileTheApplicationFillsThePool(t *testing.T) {
	const liveness = 3 * time.Second
	sqltest.Each(t, sqltest.All, func(t *testing.T, db sqltest.Database) {
		var leases []*core.Lease
		for size := 1; size <= 2; size++ {
			pool := db.Pool(t, size)
			locks := pool.Client(t, quiet, core.WithLivenessTimeout(liveness))
			leases = append(leases, locktest.Hold(t, locks, strconv.Itoa(size)))
			pool.Fill(t) // which also shows that a lease keeps no connection
		}
		other := db.Client(t)
		locktest.Hold(t, other, "clock", core.WithTTL(liveness))
		_, err := other.Acquire(t.Context(), "clock")
		expect.OK(t, err)
		for i, lease := range leases {
			expect.OK(t, lease.Context().Err())
			expect.OK(t, lease.Release(t.Context()))
			locktest.Hold(t, other, strconv.Itoa(i+1))
		}
	})
}

func TestAFullPoolHoldsUpNoRequest(t *testing.T) {
	sqltest.Each(t, sqltest.All, func(t *testing.T, db sqltest.Database) {
		locktest.Hold(t, db.Client(t), "k")
		pool := db.Pool(t, 2)
		pool.Fill(t)
		locks := pool.Client(t, quiet)
		expect.Is(t, failOpen(t, locks, "k"), core.ErrBusy)
		_, err := locks.Check(t.Context())
		expect.OK(t, err)
	})
}

func TestAFullPgxPoolBehindDatabaseSQLHoldsUpNoRequest(t *testing.T) {
	t.Parallel()
	pool, err := pgxpool.New(t.Context(), sqltest.Postgres.Start(t).With("pool_max_conns=1").Addr)
	expect.OK(t, err)
	t.Cleanup(pool.Close)
	conn, err := pool.Acquire(t.Context())
	expect.OK(t, err)
	defer conn.Release()
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	locktest.Hold(t, sqltest.Pool{Backend: postgres.FromDB(db)}.Client(t), "k")
}

func wantPoolRefusal(t *testing.T, backend core.Backend) {
	t.Helper()
	err := failOpen(t, sqltest.Pool{Backend: backend}.Client(t, quiet), "k")
	if expect.Is(t, err, core.ErrRefused); !strings.Contains(err.Error(), "pool") {
		t.Errorf("%q does not name the pool", err)
	}
}

func TestAFullPoolIsARefusalWhereNoOtherConnectionCanBeHad(t *testing.T) {
	t.Parallel()
	t.Run("the server allows no more", func(t *testing.T) {
		t.Parallel()
		db, role := sqltest.Postgres.Start(t), "r"+strings.ToLower(rand.Text())
		db.Exec(t, "CREATE ROLE "+role+" LOGIN CONNECTION LIMIT 1")
		pool := db.With("user="+role).Pool(t, 1)
		pool.Fill(t)
		wantPoolRefusal(t, pool.Backend)
	})
	// The application counts on being the only writer, so only a holder may go past it.
	t.Run("SQLite with one connection", func(t *testing.T) {
		t.Parallel()
		pool := sqltest.SQLite.Start(t).Pool(t, 1)
		pool.Fill(t)
		wantPoolRefusal(t, pool.Backend)
	})
}

func TestASecondConnectionIsNotTakenForADatabaseInMemory(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("sqlite", ":memory:")
	expect.OK(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	expect.OK(t, sqlite.Migrate(t.Context(), db))
	lease := locktest.Hold(t, sqltest.Pool{Backend: sqlite.New(db)}.Client(t, quiet), "k")
	conn, err := db.Conn(t.Context())
	expect.OK(t, err)
	defer conn.Close()
	expect.Is(t, lease.Release(t.Context()), core.ErrUnavailable) // and not that the tables are missing
}

func TestAfterASwitchoverConnectionsToTheReadOnlyServerAreDropped(t *testing.T) {
	sqltest.EachKind(t, sqltest.Drivers, func(t *testing.T, kind sqltest.Kind) {
		old, next := kind.StartAlone(t), kind.StartAlone(t)
		db, endpoint := old.Proxied(t)
		pool, listersPool := db.Pool(t, 6), db.Pool(t, 1)
		pool.Fill(t)()
		listersPool.Fill(t)()
		makeReadOnly(t, old)
		endpoint.Redirect(next.Host())

		// The old server knows nothing of this lock, and could say so without a write.
		locks := pool.Client(t, patient...)
		lease := locktest.Hold(t, locks, "k")
		if info := locktest.Inspect(t, locks, "k"); info.Holders != 1 {
			t.Errorf("the lock is shown as %+v", info)
		}
		var listed []string
		for info, err := range listersPool.Client(t).Locks(t.Context(), "") {
			expect.OK(t, err)
			listed = append(listed, info.Name)
		}
		if !slices.Equal(listed, []string{"k"}) {
			t.Errorf("the listing has %q", listed)
		}
		granted := locktest.Wait(t, next.Client(t, patient...), "k")
		expect.OK(t, lease.Release(t.Context()))
		expect.OK(t, testserver.Receive(t, granted))
	})
}

func makeReadOnly(t *testing.T, db sqltest.Database) {
	if db.Kind == sqltest.MariaDB {
		db.Exec(t, "SET GLOBAL read_only = 1 /*!80000 , GLOBAL super_read_only = 1 */") // MariaDB skips the comment
		return
	}
	db.Exec(t, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
	admin := db.DB(t)
	testserver.Eventually(t, "the server to be read-only", func() (readOnly bool) {
		expect.OK(t, admin.QueryRowContext(t.Context(), "SELECT current_setting('transaction_read_only')::bool").Scan(&readOnly))
		return readOnly
	})
}

func TestAReadOnlyServerRefusesLocksAndStillShowsThem(t *testing.T) {
	sqltest.Each(t, []sqltest.Kind{sqltest.Postgres, sqltest.PostgresSQL}, func(t *testing.T, db sqltest.Database) {
		locktest.Hold(t, db.Client(t), "k")
		locks := db.With("default_transaction_read_only=on").Client(t, quiet)
		expect.Is(t, failOpen(t, locks, "free"), core.ErrRefused)
		if info := locktest.Inspect(t, locks, "k"); info.Holders != 1 {
			t.Errorf("the lock is shown as %+v", info)
		}
	})
}
