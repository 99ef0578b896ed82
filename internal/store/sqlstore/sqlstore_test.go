package sqlstore_test

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/driver"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/store/storetest/differential"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
)

func TestMain(m *testing.M) {
	// The rules are memstore's own, so few runs reach all of the storage. The command line
	// still overrides this.
	if err := flag.Set("rapid.checks", "8"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// opener keeps the stores that it returns apart by their prefixes.
func opener(t *testing.T, db sqltest.Database, tune func(*sqlstore.Store)) storetest.Opener {
	backend := db.Backend(t)
	var opened atomic.Int32
	return func(tb testing.TB, clock store.Clock, l store.Listener) store.Store {
		s, err := sqlstore.Open(backend, driver.Config{
			Prefix: fmt.Sprint("p", opened.Add(1)), Client: storetest.Client, Logger: zap.NewNop(),
			Dispatch: dispatch.Config{Timeout: time.Minute, Failures: 3, Cooldown: time.Second, Liveness: time.Hour, Listener: l},
		}, clock)
		expect.OK(tb, err)
		tune(s)
		tb.Cleanup(s.Close)
		return s
	}
}

func asItIs(*sqlstore.Store) {}

func TestConformance(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) { storetest.Run(t, opener(t, db, asItIs)) })
}

func TestStoresAgreeWithMemstore(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		differential.Run(t, storetest.NewRig(t, opener(t, db, func(s *sqlstore.Store) { s.ReadInPages(3) })), differential.Flow, differential.Hooks{})
	})
}

func acquire(lock, id, job string) store.Acquire {
	return store.Acquire{Lock: lock, ID: id, Terms: store.Terms{Client: storetest.Client, Job: job, Liveness: time.Second, Weight: 1, Limit: 1}}
}

func TestExpiredRowsAreRemovedInBatchesAndTokensKeepRising(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		var s *sqlstore.Store
		rig := storetest.NewRig(t, opener(t, db, func(opened *sqlstore.Store) { s = opened }))
		token := rig.Do(acquire("long", "first", "")).Token
		for i := range store.Batch + 5 {
			rig.Do(acquire("long", strconv.Itoa(i), ""))
			rig.Do(acquire(strconv.Itoa(i), "a", ""))
		}
		rig.Do(store.Enlist{Namespace: "n", Lock: "long", Every: time.Second, Keep: time.Second})
		for _, id := range []string{"a", "b"} {
			live := acquire("live", id, "")
			live.Liveness = time.Hour
			rig.Do(live)
		}
		rig.Advance(time.Minute)
		for s.CleanUp() {
			continue
		}
		var locks, requests, items int
		expect.OK(t, db.DB(t).QueryRowContext(t.Context(), "SELECT (SELECT count(*) FROM qlock_locks), (SELECT count(*) FROM qlock_requests), (SELECT count(*) FROM qlock_items)").
			Scan(&locks, &requests, &items))
		if locks != 1 || requests != 2 || items != 0 {
			t.Errorf("%d locks, %d requests and %d items are left, want only the live lock", locks, requests, items)
		}
		if next := rig.Do(acquire("long", "next", "")).Token; next <= token {
			t.Errorf("the token went from %d to %d", token, next)
		}
	})
}

func TestLongJobIDsThatStartAlikeKeepTheirOwnPlaces(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		rig, lock := storetest.NewRig(t, opener(t, db, func(s *sqlstore.Store) { s.ReadInPages(0) })), strings.Repeat("\xff", 1024)
		rig.Do(acquire(lock, "holder", ""))
		job := func(id string) string { return strings.Repeat("j", 5000) + id }
		for _, id := range []string{"a", "b"} {
			rig.Do(acquire(lock, id, job(id)))
			rig.Do(store.Park{Lock: lock, ID: id, Job: job(id), Keep: time.Hour, Grace: time.Second})
		}
		if back := rig.Do(acquire(lock, "again", job("b"))); back.Ahead != 1 || back.Asleep != 1 {
			t.Errorf("the second job came back as %+v", back.Status)
		}
	})
}
