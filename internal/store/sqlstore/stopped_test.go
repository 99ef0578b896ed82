package sqlstore_test

import (
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAClientStoppedInsideATransactionHoldsUpOnlyItsNameAndNotForEver(t *testing.T) {
	sqltest.Each(t, []sqltest.Kind{sqltest.Postgres, sqltest.PgBouncer, sqltest.MariaDB}, func(t *testing.T, db sqltest.Database) {
		locks := db.Client(t, patient...)
		lease := locktest.Hold(t, locks, "k")

		resume := sqlstore.StopInside(t, db.Backend(t), "k", time.Hour)
		released := make(chan error, 1)
		go func() { released <- lease.Release(t.Context()) }()
		expect.OK(t, locktest.Hold(t, locks, "other").Release(t.Context()))
		if len(released) > 0 {
			t.Fatal("the stopped transaction did not have the name")
		}
		resume()
		expect.OK(t, testserver.Receive(t, released))

		defer sqlstore.StopInside(t, db.Backend(t), "k", 4*time.Second)()
		locktest.Hold(t, locks, "k")
	})
}
