package sqlstore_test

import (
	"context"
	"errors"
	"hash/crc32"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestALostCommitReplyStillTellsTheClientsOwnWaiter(t *testing.T) {
	t.Parallel()
	db, proxy := sqltest.Postgres.Start(t).Proxied(t)
	locks := db.Client(t, patient...)
	_, err := locks.Check(t.Context()) // it now listens, so that causes no later renewal
	expect.OK(t, err)
	lease := locktest.Hold(t, locks, "k")
	granted := locktest.Wait(t, locks, "k")

	proxy.CutAfter("DELETE FROM qlock_requests")
	expect.OK(t, lease.Release(t.Context()))
	expect.OK(t, testserver.Receive(t, granted))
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
		expect.OK(t, locks.Do(t.Context(), "k", func(context.Context) error { time.Sleep(50 * time.Millisecond); return nil }))
		expect.OK(t, locks.Close())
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
