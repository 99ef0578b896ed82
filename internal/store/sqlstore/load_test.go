package sqlstore_test

import (
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestALockRefusesMoreWaitersThanItCanRenew(t *testing.T) {
	t.Parallel()
	rig := storetest.NewRig(t, opener(t, sqltest.SQLite.Start(t), asItIs))
	rig.Do(acquire("k", "holder", ""))
	var joined sync.WaitGroup
	for i := range 1000 {
		joined.Go(func() {
			if result, err := rig.Try(acquire("k", strconv.Itoa(i), "")); result.State != store.Waiting {
				t.Errorf("waiter %d is in state %c: %v", i, result.State, err)
			}
		})
	}
	joined.Wait()
	expect.Equal(t, "a replay", rig.Do(acquire("k", "7", "")).State, store.Waiting)
	patient := acquire("k", "patient", "")
	patient.Liveness = time.Minute
	expect.Equal(t, "one that is seldom renewed", rig.Do(patient).State, store.Waiting)
	for _, id := range []string{"more", "and more"} {
		expect.Equal(t, id, rig.Do(acquire("k", id, "")).State, store.Full)
	}
	expect.Equal(t, "another lock", rig.Do(acquire("other", "a", "")).State, store.Held)
	expect.Equal(t, "a job", rig.Do(acquire("k", "job", "j")).State, store.Waiting)
	for _, id := range []string{"patient", "job", "holder"} {
		rig.Do(store.Release{Lock: "k", ID: id})
	}
	testserver.Eventually(t, "room after a turn", func() bool { return rig.Do(acquire("k", "more", "")).State == store.Waiting })
}

func TestAnOpenSnapshotDoesNotMakeATurnReadMore(t *testing.T) {
	t.Parallel()
	for name, wholeLocks := range map[string]int{"read whole": store.Batch, "read from the front": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := sqltest.Postgres.Start(t)
			var s *sqlstore.Store
			rig := storetest.NewRig(t, opener(t, db, func(opened *sqlstore.Store) { s = opened; s.ReadInPages(wholeLocks) }))
			const line = 8
			next := 0
			turns := func(n int) {
				for range n {
					rig.Advance(time.Millisecond)
					rig.Do(acquire("k", strconv.Itoa(next), ""))
					rig.Do(store.Release{Lock: "k", ID: strconv.Itoa(next - line)})
					next++
				}
			}
			defer db.OpenSnapshot(t)()
			turns(2 * line)
			early := s.IndexEntriesRead(t, store.Release{Lock: "k", ID: strconv.Itoa(next - line)})
			turns(150)
			late := s.IndexEntriesRead(t, store.Release{Lock: "k", ID: strconv.Itoa(next - line)})
			if early < 2 || late > early*3/2 {
				t.Errorf("a release read %d index entries at first, and %d later", early, late)
			}
		})
	}
}

func TestOnlySomeProcessesOfANamespaceKeepAnnouncingIt(t *testing.T) {
	t.Parallel()
	db := sqltest.SQLite.Start(t)
	for i := range 20 {
		db.Exec(t, fmt.Sprintf("INSERT INTO qlock_items VALUES (CAST('p1:n:crowded' AS blob), CAST('%d' AS blob), 0, %d, X'')", i, int64(1)<<52))
	}
	rig := storetest.NewRig(t, opener(t, db, asItIs))
	rig.Store.Listen("crowded")
	rig.Store.Listen("new")
	listed := func(namespace string) int {
		return db.Count(t, "SELECT count(*) FROM qlock_items WHERE item = CAST('"+storetest.Client+"' AS blob) AND list = CAST('p1:n:"+namespace+"' AS blob)")
	}
	testserver.Eventually(t, "an announcement", func() bool { return listed("new") == 1 })
	expect.Equal(t, "announcements among many", listed("crowded"), 0)
}

func TestAStandingEntryIsNotWrittenAgainUntilItRunsLow(t *testing.T) {
	t.Parallel()
	db := sqltest.SQLite.Start(t)
	rig := storetest.NewRig(t, opener(t, db, asItIs))
	expiryAfter := func(d time.Duration) int {
		rig.Advance(d)
		rig.Do(store.Enlist{Namespace: "n", Lock: "k", Every: time.Second, Keep: time.Hour, Standing: true})
		return db.Count(t, "SELECT expires FROM qlock_items")
	}
	first := expiryAfter(0)
	expect.Equal(t, "the expiry after a minute", expiryAfter(time.Minute), first)
	expect.Equal(t, "renewed after half an hour", expiryAfter(30*time.Minute) > first, true)
}
