package sqlstore_test

import (
	"context"
	"errors"
	"hash/crc32"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	"github.com/queuedlock/qlock/store/mysql"
	"github.com/queuedlock/qlock/store/postgres"
)

func TestAPoolThatTheApplicationKeepsBusyIsNoOutage(t *testing.T) {
	sqltest.Each(t, []sqltest.Kind{sqltest.PostgresSQL, sqltest.MariaDB}, func(t *testing.T, d sqltest.Database) {
		db := d.DB(t)
		db.SetMaxOpenConns(1)
		busy, err := db.Conn(t.Context())
		must(t, err)
		defer busy.Close()
		backend := postgres.FromDB(db)
		if d.Kind == sqltest.MariaDB {
			backend = mysql.New(db)
		}
		locks, err := core.Open(backend, core.WithLogger(zap.NewNop()))
		must(t, err)
		defer locks.Close()
		err = locks.Do(t.Context(), "k", func(context.Context) error { return errors.New("it ran unlocked") }, core.FailOpen())
		if !errors.Is(err, core.ErrRefused) || !strings.Contains(err.Error(), "pool") {
			t.Errorf("got %v, want a refusal that names the pool", err)
		}
	})
}

func TestALostCommitReplyStillTellsTheClientsOwnWaiter(t *testing.T) {
	t.Parallel()
	db := sqltest.Postgres.Start(t)
	address, err := url.Parse(db.Addr)
	must(t, err)
	proxy := testserver.NewProxy(t, address.Host)
	address.Host = proxy.Addr
	locks := sqltest.Database{Kind: db.Kind, Addr: address.String()}.Client(t, patient...)
	_, err = locks.Check(t.Context()) // it now listens, so that causes no later renewal
	must(t, err)
	lease := locktest.Hold(t, locks, "k")
	granted := locktest.Wait(t, locks, "k")

	proxy.CutAfter("DELETE FROM qlock_requests")
	must(t, lease.Release(t.Context()))
	must(t, testserver.Receive(t, granted))
	if proxy.CutPending() {
		t.Error("no reply was lost")
	}
}

func TestAShortLivedClientRemovesExpiredRows(t *testing.T) {
	t.Parallel()
	db := sqltest.SQLite.Start(t)
	db.Exec(t, "INSERT INTO qlock_items VALUES (X'00', X'00', 0, 1, X'00')")
	testserver.Eventually(t, "a client has cleaned up", func() bool {
		locks := db.Client(t)
		must(t, locks.Do(t.Context(), "k", func(context.Context) error { time.Sleep(50 * time.Millisecond); return nil }))
		must(t, locks.Close())
		var rows int
		return db.DB(t).QueryRowContext(t.Context(), "SELECT count(*) FROM qlock_items").Scan(&rows) == nil && rows == 0
	})
}

func TestMySQLWithoutAutocommitIsRefused(t *testing.T) {
	t.Parallel()
	db := sqltest.MariaDB.Start(t)
	db.Addr += "?autocommit=0"
	if _, err := db.Client(t, patient...).TryAcquire(t.Context(), "k"); !errors.Is(err, core.ErrRefused) || !strings.Contains(err.Error(), "autocommit") {
		t.Errorf("got %v, want a refusal that names the setting", err)
	}
}

// The others queue for the name's row, so it passes from one to the next and is never free.
func TestOnMySQLANameThatIsNeverFreeStillGivesTurns(t *testing.T) {
	t.Parallel()
	database := sqltest.MariaDB.Start(t)
	db, row := database.DB(t), crc32.ChecksumIEEE([]byte("qlock:l:hot"))%4096
	var stop atomic.Bool
	var turns atomic.Int32
	var others sync.WaitGroup
	defer others.Wait()
	defer stop.Store(true)
	for range 4 {
		others.Go(func() {
			for !stop.Load() {
				if _, err := db.Exec("UPDATE qlock_stripes SET stripe = stripe + SLEEP(0.05) WHERE stripe = ?", row); err != nil {
					t.Error(err)
					return
				}
				turns.Add(1)
			}
		})
	}
	testserver.Eventually(t, "the others queue", func() bool { return turns.Load() > 4 })
	if _, err := database.Client(t).Inspect(t.Context(), "hot"); err != nil {
		t.Error(err)
	}
}
