package sqlstore_test

import (
	"fmt"
	"slices"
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
	urgent := acquire("k", "urgent", "")
	urgent.Priority = 1
	for _, op := range []store.Acquire{urgent, acquire("k", "more", "")} {
		refusal := rig.Do(op)
		expect.Equal(t, op.ID, refusal.State, store.Full)
		expect.Equal(t, "the length that it gives", refusal.Ahead, 1001)
	}
	expect.Equal(t, "another lock", rig.Do(acquire("other", "a", "")).State, store.Held)
	expect.Equal(t, "a job", rig.Do(acquire("k", "job", "j")).State, store.Waiting)
	for _, id := range []string{"patient", "job", "holder"} {
		rig.Do(store.Release{Lock: "k", ID: id})
	}
	testserver.Eventually(t, "room after a turn", func() bool { return rig.Do(acquire("k", "more", "")).State == store.Waiting })
	rig.Advance(time.Minute)
	if state := rig.Do(acquire("k", "after a crash", "")).State; state == store.Full {
		t.Error("waiters that have expired fill the line")
	}
}

func TestAnOpenSnapshotDoesNotMakeATurnReadMore(t *testing.T) {
	t.Parallel()
	const line = 8
	id := strconv.Itoa
	// In turn i of each, a request joins the line, and that of turn i-line gives way to the next.
	callers := func(rig *storetest.Rig, i int) {
		op := acquire("k", id(i), "")
		op.TTL = time.Second // which is before the waiters' deadlines
		rig.Do(op)
		rig.Do(store.Release{Lock: "k", ID: id(i - line)})
	}
	jobs := func(rig *storetest.Rig, i int) {
		rig.Do(acquire("k", id(i), id(i)))
		if i > 0 {
			rig.Do(store.Park{Lock: "k", ID: id(i), Job: id(i), Keep: time.Hour, Grace: time.Second})
		}
		if first := i - line + 1; first > 0 {
			rig.Do(store.Release{Lock: "k", ID: id(first - 1)})
			rig.Do(acquire("k", id(first), id(first)))
		}
	}
	for kind, turn := range map[string]func(*storetest.Rig, int){"callers": callers, "jobs": jobs} {
		for how, wholeLocks := range map[string]int{"read whole": store.Batch, "read from the front": 2} {
			t.Run(kind+" "+how, func(t *testing.T) {
				t.Parallel()
				db := sqltest.Postgres.Start(t)
				var s *sqlstore.Store
				rig := storetest.NewRig(t, opener(t, db, func(opened *sqlstore.Store) { s = opened; s.ReadInPages(wholeLocks) }))
				next := 0
				readAfter := func(turns int) int {
					for end := next + turns; next < end; next++ {
						rig.Advance(time.Millisecond)
						turn(rig, next)
					}
					return s.IndexEntriesRead(t, store.Release{Lock: "k", ID: id(next - line)})
				}
				defer db.OpenSnapshot(t)()
				if early, late := readAfter(2*line), readAfter(80); early < 2 || late > early*3/2 {
					t.Errorf("a release read %d index entries at first, and %d later", early, late)
				}
			})
		}
	}
}

func TestAVacuumDuringASnapshotDoesNotMakeATurnReadMore(t *testing.T) {
	t.Parallel()
	db := sqltest.Postgres.StartAlone(t) // another test's transaction would keep the rows from the vacuum
	db.Exec(t, "ALTER TABLE qlock_locks SET (autovacuum_enabled = off)",
		"INSERT INTO qlock_locks SELECT int4send(i), 0, 0, '' FROM generate_series(1, 5000) AS i", "DELETE FROM qlock_locks")
	var s *sqlstore.Store
	rig := storetest.NewRig(t, opener(t, db, func(opened *sqlstore.Store) { s = opened }))
	rig.Do(acquire("k", "a", ""))
	renew := store.Renew{Lock: "k", ID: "a"}
	early := s.IndexEntriesRead(t, renew)

	defer db.OpenSnapshot(t)()
	moves := slices.Repeat([]string{"UPDATE qlock_locks SET expires = expires + 1"}, 200)
	db.Exec(t, slices.Concat(moves, []string{"VACUUM qlock_locks"}, moves)...)
	expect.Equal(t, "rows in the space that was freed", db.Count(t, "SELECT count(*) FROM qlock_locks WHERE ctid < '(20,0)'"), 1)
	for range 2 {
		rig.Do(renew)
	}
	for i := range 300 { // other locks come and go
		for range 2 {
			rig.Do(acquire(strconv.Itoa(i), "a", ""))
		}
	}
	if late := s.IndexEntriesRead(t, renew); late > early {
		t.Errorf("a renewal read %d index entries at first, and %d later", early, late)
	}
}

func TestALockThatIsFreeBetweenTurnsLeavesItsIndexesAlone(t *testing.T) {
	t.Parallel()
	db := sqltest.Postgres.Start(t)
	rig := storetest.NewRig(t, opener(t, db, func(*sqlstore.Store) {}))
	const expires = "SELECT expires FROM qlock_locks"
	take := acquire("k", "a", "")
	take.Liveness = time.Minute
	rig.Do(take)
	held := db.Count(t, expires)
	rig.Do(store.Release{Lock: "k", ID: "a"})
	expect.Equal(t, "the indexed column", db.Count(t, expires), held)
}

// To the planner, an index by deadline looks as good for an id if it has not seen the name, and better if
// that index is the smaller.
func TestARowIsFoundByItsKeyWhateverThePlannerBelieves(t *testing.T) {
	t.Parallel()
	db := sqltest.Postgres.Start(t)
	db.Exec(t, "INSERT INTO qlock_requests SELECT int4send(i), '', 0, '', 0, '', '' FROM generate_series(1, 20000) AS i",
		"INSERT INTO qlock_items SELECT int4send(i), '', 0, 9e18, '' FROM generate_series(1, 20000) AS i")
	for table, most := range map[string]string{"qlock_requests": "name > int4send(9)", "qlock_items": "list > int4send(9)"} {
		db.Exec(t, "ALTER TABLE "+table+" SET (autovacuum_enabled = off)", "DELETE FROM "+table+" WHERE "+most)
	}
	db.Exec(t, "VACUUM ANALYZE", "REINDEX INDEX qlock_requests_by_deadline", "REINDEX INDEX qlock_items_by_due")
	var s *sqlstore.Store
	rig := storetest.NewRig(t, opener(t, db, func(opened *sqlstore.Store) { s = opened; s.ReadInPages(2) }))
	const line = 200
	var summaries []store.Summary
	for i := range line {
		rig.Advance(time.Millisecond)
		rig.Do(acquire("k", strconv.Itoa(i), ""))
		summaries = append(summaries, store.Summary{Lock: strconv.Itoa(i), Text: "waits"})
	}
	rig.Do(store.PutSummaries{Summaries: summaries})
	for _, op := range []store.Op{
		store.Park{Lock: "k", ID: "1", Job: "1", Keep: time.Hour},
		store.PutSummaries{Summaries: []store.Summary{{Lock: "7"}, {Lock: "8"}}},
	} {
		if read := s.IndexEntriesRead(t, op); read >= line {
			t.Errorf("%T read %d index entries", op, read)
		}
	}
}

func TestALocksRowIsNotConfusedWithOneOfAnotherPartition(t *testing.T) {
	t.Parallel()
	db := sqltest.Postgres.StartEmpty(t)
	db.Exec(t, "CREATE TABLE qlock_locks (name bytea PRIMARY KEY, expires bigint NOT NULL, records integer NOT NULL, data bytea NOT NULL) PARTITION BY HASH (name)",
		"CREATE TABLE p0 PARTITION OF qlock_locks FOR VALUES WITH (MODULUS 2, REMAINDER 0)",
		"CREATE TABLE p1 PARTITION OF qlock_locks FOR VALUES WITH (MODULUS 2, REMAINDER 1)")
	expect.OK(t, db.Migrate(t.Context()))
	rig := storetest.NewRig(t, opener(t, db, asItIs))
	for i := range 8 {
		rig.Do(acquire(strconv.Itoa(i), "a", ""))
	}
	rig.Do(store.Release{Lock: "0", ID: "a"})
	for i := 1; i < 8; i++ {
		expect.Equal(t, "a second request", rig.Do(acquire(strconv.Itoa(i), "b", "")).State, store.Waiting)
	}
}

func TestATransactionStartsOverIfItsRowHasMoved(t *testing.T) {
	t.Parallel()
	db := sqltest.Postgres.Start(t)
	var s *sqlstore.Store
	rig := storetest.NewRig(t, opener(t, db, func(opened *sqlstore.Store) { s = opened }))
	rig.Do(acquire("k", "a", ""))
	rig.Do(store.Release{Lock: "k", ID: "a"})
	move := sync.OnceFunc(func() { db.Exec(t, "UPDATE qlock_locks SET expires = expires") })
	expect.OK(t, s.ApplyAfter(move, acquire("k", "b", "")))
	expect.Equal(t, "a second request", rig.Do(acquire("k", "c", "")).State, store.Waiting)
}

func TestManyProcessesOfANamespaceAnnounceItLessOften(t *testing.T) {
	t.Parallel()
	db := sqltest.SQLite.Start(t)
	for i := range 10 {
		db.Exec(t, fmt.Sprintf("INSERT INTO qlock_items VALUES (CAST('p1:n:crowded' AS blob), CAST('%d' AS blob), 0, %d, X'')", i, int64(1)<<52))
	}
	var s *sqlstore.Store
	rig := storetest.NewRig(t, opener(t, db, func(opened *sqlstore.Store) { s = opened }))
	s.Listen("crowded")
	s.Listen("new")
	expiries := map[string]map[int]bool{"crowded": {}, "new": {}}
	for range 6 {
		s.Announce()
		for namespace, seen := range expiries {
			seen[db.Count(t, "SELECT expires FROM qlock_items WHERE item = CAST('"+storetest.Client+"' AS blob) AND list = CAST('p1:n:"+namespace+"' AS blob)")] = true
		}
		rig.Advance(5 * time.Second)
	}
	expect.Equal(t, "announcements by one", len(expiries["new"]), 6)
	expect.Equal(t, "announcements by one of many", len(expiries["crowded"]), 2)
	db.Exec(t, "DELETE FROM qlock_items WHERE item = CAST('"+storetest.Client+"' AS blob)")
	rig.Do(store.Relay{Namespace: "crowded", Lock: "k", Wake: store.Wake{Client: "7"}})
	expect.Equal(t, "those who get a wake", db.Count(t, "SELECT count(*) FROM qlock_items WHERE CAST(list AS text) LIKE 'p1:c:%'"), 2)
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
