package sqlstore_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/store/sqlstore"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func openTable(t *testing.T, pool sqltest.Pool) *sqlstore.Table {
	table, err := sqlstore.OpenTable(pool.Backend, sqlstore.TableConfig{Name: sqlstore.Cache, Timeout: testserver.Timeout, Done: t.Context().Done()})
	expect.OK(t, err)
	return table
}

func put(key string, life time.Duration) sqlstore.Put {
	return sqlstore.Put{Key: key, Value: sqlstore.Value{Head: "head"}, Life: life}
}

func TestExpiredValuesAreRemovedInBatches(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		table, puts := openTable(t, db.Pool(t, 4)), []sqlstore.Put{put("kept", time.Hour)}
		for i := range 300 {
			puts = append(puts, put(strconv.Itoa(i), time.Microsecond))
		}
		_, err := table.Put(t.Context(), puts...)
		expect.OK(t, err)
		rows := func() int { return db.Count(t, "SELECT count(*) FROM qlock_cache") }
		if table.CleanUp(t.Context()); rows() != 301-256 && rows() != 1 { // the table's own round may have come
			t.Errorf("one batch left %d rows", rows())
		}
		testserver.Eventually(t, "the table cleans up by itself", func() bool {
			time.Sleep(100 * time.Millisecond)
			return rows() <= 1
		})
		if values, err := table.Read(t.Context(), "kept"); err != nil || values[0].Head != "head" {
			t.Errorf("the live value is %v, %v", values, err)
		}
	})
}

func TestAHitOnPostgreSQLIsPreparedUnlessThePoolerRefusesThat(t *testing.T) {
	sqltest.Each(t, []sqltest.Kind{sqltest.Postgres, sqltest.PostgresSQL, sqltest.PgBouncer}, func(t *testing.T, db sqltest.Database) {
		// Behind the pooler, a second client finds the first one's statement on the same server connection.
		var unprepared bool
		for range 20 {
			table := openTable(t, db.Pool(t, 1))
			_, err := table.Put(t.Context(), put("k", time.Hour))
			expect.OK(t, err)
			if value, ok := table.TryRead(t.Context(), "k"); !ok || value.Head != "head" {
				t.Fatalf("a direct read gave %v, %v", value, ok)
			}
			if unprepared = table.IsUnprepared(); unprepared || db.Kind != sqltest.PgBouncer {
				break
			}
		}
		if unprepared != (db.Kind == sqltest.PgBouncer) {
			t.Errorf("unprepared is %v", unprepared)
		}
	})
}

// The last release refuses any other version, and holds up nobody while the tables are added.
func TestMigrateAddsTheTablesOfValuesBesideRunningLocks(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		db.Exec(t, "DROP TABLE qlock_replies", "DROP TABLE qlock_cache")
		if db.Kind != sqltest.SQLite { // which has one writer
			defer sqlstore.StopInside(t, db.Backend(t), "stopped", time.Hour)()
		}
		migrated := make(chan error)
		for range 4 {
			go func() { migrated <- db.Migrate(t.Context()) }()
		}
		for range 4 {
			expect.OK(t, testserver.Receive(t, migrated))
		}
		expect.OK(t, sqlstore.CheckValueTables(t.Context(), db.Backend(t)))
		if version := db.Count(t, "SELECT max(version) FROM qlock_schema"); version != 1 {
			t.Errorf("the version is %d", version)
		}
	})
}

// It reads the default logger, and so does not run in parallel.
func TestAProgramWithOnlyLocksStillStartsIfItMayNotAddTables(t *testing.T) {
	log, db := locktest.CaptureLog(t), sqltest.Postgres.StartAlone(t)
	db.Exec(t, "DROP TABLE qlock_replies, qlock_cache", "CREATE USER app", "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
		"GRANT ALL ON ALL TABLES IN SCHEMA public TO app")
	limited := db.With("user=app")
	expect.OK(t, limited.Migrate(t.Context()))
	log.Want(t, "permission denied")
	locktest.Hold(t, limited.Client(t, patient...), "k")
	if err := sqlstore.CheckValueTables(t.Context(), limited.Backend(t)); err == nil || !strings.Contains(err.Error(), "who may create tables") {
		t.Errorf("got %v", err)
	}
	expect.OK(t, db.Migrate(t.Context()))
	expect.OK(t, limited.Migrate(t.Context())) // although it may not read the new ones
}
