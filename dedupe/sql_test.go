package dedupe_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// patientLocks keeps a busy machine from looking like an outage of the locks.
var patientLocks = []core.ClientOption{core.WithLivenessTimeout(time.Hour), core.WithBreaker(core.Breaker{Timeout: testserver.Timeout})}

// sqlProcess has its cache and its locks on one pool.
func sqlProcess(t *testing.T, pool sqltest.Pool, opts ...dedupe.Option) *process[string] {
	p, logger := newBareProcess[string]()
	p.locks = pool.Client(t, append(slices.Clip(patientLocks), logger)...)
	p.Cache = dedupe.Open[string](p.locks, pool.Backend, "test", p.options(opts)...)
	return p
}

func sqlFleet(t *testing.T, db sqltest.Database, n int, opts ...dedupe.Option) (all []*process[string]) {
	for range n {
		all = append(all, sqlProcess(t, db.Pool(t, 4), opts...))
	}
	return all
}

func TestAThousandCallersOnFourClientsCauseOneLoadOnSQL(t *testing.T) {
	sqltest.Each(t, sqltest.All, func(t *testing.T, db sqltest.Database) {
		procs, src := sqlFleet(t, db, 4), newSource()
		var pending []<-chan result[string]
		for i := range 1000 {
			pending = append(pending, procs[i%4].start(t.Context(), src.load))
		}
		testserver.Receive(t, src.began)
		testserver.Eventually(t, "the other three processes wait for the load", func() bool {
			for lock, err := range procs[0].locks.Locks(t.Context(), "dedupe:") {
				if err == nil && lock.Waiting == 3 {
					return true
				}
			}
			return false
		})
		src.give("v")
		wantAll(t, pending, "v")
		src.wantCalls(t, 1)
	})
}

func TestOnSQLAFailedLoadFailsItsWaitersInOtherProcesses(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		procs, src := sqlFleet(t, db, 2, dedupe.WithErrors(errSource)), newSource()
		first := procs[0].start(t.Context(), src.load)
		testserver.Receive(t, src.began)
		second := procs[1].start(t.Context(), src.load)
		testserver.Eventually(t, "the other process waits", func() bool {
			for lock := range procs[0].locks.Locks(t.Context(), "dedupe:") {
				return lock.Waiting == 1
			}
			return false
		})
		src.fail(errSource)
		wantError(t, testserver.Receive(t, first).err, dedupe.ErrLoadFailed, errSource)
		wantError(t, testserver.Receive(t, second).err, dedupe.ErrLoadFailed, errSource)
		wantValue(t, procs[1].get(t, gives("v")), "v")
	})
}

func TestOnSQLALocalTierHearsOfChangesAndSparesTheDatabase(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		reader, writer := sqlFleet(t, db, 1, forLong...)[0], sqlFleet(t, db, 1, dedupe.WithTTL(time.Hour))[0]
		// A value that is still served after its row was deleted by hand is in the local tier.
		awaitLocal := func() {
			testserver.Eventually(t, "a hit is local", func() bool {
				expect.OK(t, writer.Set(t.Context(), "k", "set"))
				awaitValue(t, reader, "set")
				db.Exec(t, "DELETE FROM qlock_cache WHERE length(head) = 42")
				return reader.get(t, gives("loaded")).value == "set"
			})
		}
		awaitLocal()
		expect.OK(t, writer.Delete(t.Context(), "k"))
		awaitValue(t, reader, "loaded")
		awaitLocal()
		expect.OK(t, writer.Set(t.Context(), "k", "again"))
		awaitValue(t, reader, "again")
	})
}

// As when every handler asks the cache from inside a transaction.
func TestOnSQLTheCacheWorksWhileTheApplicationKeepsThePoolFull(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		pool := db.Pool(t, 2)
		p, source := sqlProcess(t, pool), &pages{}
		pool.Fill(t)
		for range 2 {
			var callers sync.WaitGroup
			for _, key := range numbers(0, 20) {
				callers.Go(func() { wantMany(t.Context(), t, p, source.load, key) })
			}
			callers.Wait()
		}
		if len(source.calls) != 20 {
			t.Errorf("20 keys took %d loads", len(source.calls))
		}
	})
}

func TestOnSQLGetsSkipAHungDatabaseAndADeletionIsMadeUpFor(t *testing.T) {
	sqltest.Each(t, sqltest.Drivers, func(t *testing.T, db sqltest.Database) {
		proxied, proxy := db.Proxied(t)
		p, logger := newBareProcess[string]()
		p.locks = core.NewInMemory(logger)
		defer p.locks.Close()
		p.Cache = dedupe.Open[string](p.locks, proxied.Backend(t), "test", dedupe.WithTTL(time.Hour))
		other := sqlFleet(t, db, 1)[0]
		expect.OK(t, other.Set(t.Context(), "k", "old"))
		awaitValue(t, p, "old")

		proxy.Blackhole()
		wantValue(t, p.get(t, gives("alone")), "alone")
		p.wantWarning(t, "does not answer")
		wantError(t, p.Delete(t.Context(), "k"), core.ErrUnavailable)
		proxy.Cut()
		proxy.Resume()
		wantValue(t, p.get(t, gives("loaded")), "loaded")
		awaitValue(t, other, "loaded")
		expect.OK(t, other.Set(t.Context(), "k", "new"))
		awaitValue(t, p, "new")
	})
}

func TestWithoutItsTableTheCacheSaysWhatToRunAndGetStillAnswers(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		db.Exec(t, "DROP TABLE qlock_cache")
		p := sqlFleet(t, db, 1)[0]
		wantValue(t, p.get(t, gives("alone")), "alone")
		p.wantWarning(t, "refuses")
		err := p.Delete(t.Context(), "other")
		if wantError(t, err, core.ErrRefused, core.ErrUnavailable); !strings.Contains(err.Error(), `"qlock migrate"`) {
			t.Errorf("got %v", err)
		}
		expect.OK(t, db.Migrate(t.Context()))
		wantValue(t, p.get(t, gives("stored")), "stored")
		wantValue(t, p.get(t, func(context.Context) (string, error) { return "", errSource }), "stored")
	})
}
