package sqlstore_test

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// With so long a timeout, only a message can be what moves a lock in time.
var patient = []core.ClientOption{
	core.WithLivenessTimeout(time.Hour), core.WithLogger(zap.NewNop()), core.WithBreaker(core.Breaker{Timeout: time.Minute}),
	locktest.ReportQueued,
}

type wakes chan string

func (w wakes) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	for _, job := range jobs {
		w <- job.ID
	}
	return make([]jobdriver.WakeResult, len(jobs)), nil
}

func TestGrantsEvictionsAndWakesReachOtherClients(t *testing.T) {
	sqltest.Each(t, sqltest.All, func(t *testing.T, db sqltest.Database) {
		a, b := db.Client(t, patient...), db.Client(t, patient...)
		lease := locktest.Hold(t, a, "k")
		granted := locktest.Wait(t, b, "k")
		expect.OK(t, lease.Release(t.Context()))
		expect.OK(t, testserver.Receive(t, granted))

		lease = locktest.Hold(t, a, "evicted")
		_, err := b.ForceUnlock(t.Context(), "evicted")
		expect.OK(t, err)
		testserver.Receive(t, lease.Context().Done())

		woken := make(wakes, 9)
		parker, err := b.NewParker("jobs", woken, core.WithWaitSlots(0), core.WithGrace(time.Hour))
		expect.OK(t, err)
		lease = locktest.Hold(t, a, "jobs")
		if err := parker.Do(t.Context(), "jobs", jobdriver.Delivery{Job: jobdriver.Job{ID: "7"}}, func(context.Context) error { return nil }); !errors.As(err, new(*core.PutBack)) {
			t.Fatalf("the job was not parked: %v", err)
		}
		expect.OK(t, lease.Release(t.Context()))
		testserver.Receive(t, woken)
	})
}

func TestClientsExcludeEachOther(t *testing.T) {
	sqltest.Each(t, sqltest.All, func(t *testing.T, db sqltest.Database) {
		var inside sync.Mutex
		var callers sync.WaitGroup
		var tokens []int64
		for range 3 {
			locks := db.Client(t, patient...)
			for range 15 {
				callers.Go(func() {
					err := locks.Do(t.Context(), "k", func(ctx context.Context) error {
						if !inside.TryLock() {
							return errors.New("two holders at once")
						}
						defer inside.Unlock()
						lease, _ := core.FromContext(ctx)
						tokens = append(tokens, lease.Token())
						_, err := locks.Inspect(ctx, "k")
						return err
					})
					if err != nil {
						t.Error(err)
					}
				})
			}
		}
		if callers.Wait(); len(tokens) != 45 || !slices.IsSorted(tokens) {
			t.Errorf("the tokens were %v", tokens)
		}
	})
}

func TestNamesAreBytesAndPrefixesAreApart(t *testing.T) {
	sqltest.Each(t, sqltest.Databases, func(t *testing.T, db sqltest.Database) {
		locks, names := db.Client(t), []string{"A", "a", "a ", "a\x00", "a%", "a'); DROP TABLE qlock_locks; --", "a\xff", "á"}
		for _, name := range names {
			locktest.Hold(t, locks, name)
		}
		locktest.Hold(t, db.Client(t, core.WithPrefix("qlock:l")), "a")
		var listed []string
		for info, err := range locks.Locks(t.Context(), "a") {
			expect.OK(t, err)
			listed = append(listed, info.Name)
		}
		if want := names[1:7]; !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(want))) {
			t.Errorf("the listing has %q, want %q", listed, want)
		}
	})
}

func TestAMissingOrNewerSchemaSaysWhatToDo(t *testing.T) {
	t.Parallel()
	for _, kind := range sqltest.Databases {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			db := kind.StartEmpty(t)
			locks := db.Client(t, patient...)
			wantAdvice := func(err error, advice string) {
				t.Helper()
				if !errors.Is(err, core.ErrRefused) || errors.Is(err, core.ErrUnavailable) || !strings.Contains(err.Error(), advice) || strings.Contains(err.Error(), "Redis") {
					t.Errorf("got %v, want a refusal that says %q", err, advice)
				}
			}
			_, err := locks.TryAcquire(t.Context(), "k")
			wantAdvice(err, "Migrate")

			migrated := make(chan error)
			for range 4 {
				go func() { migrated <- db.Migrate(t.Context()) }()
			}
			for range 4 {
				expect.OK(t, testserver.Receive(t, migrated))
			}
			locktest.Hold(t, locks, "k")

			db.Exec(t, "UPDATE qlock_schema SET version = 2")
			_, err = locks.TryAcquire(t.Context(), "other")
			wantAdvice(err, "upgrade")
			wantAdvice(db.Migrate(t.Context()), "upgrade")
		})
	}
}

func TestAnUnreadableRowFailsOnlyItsOwnLock(t *testing.T) {
	for name, damage := range map[string]struct {
		holders int
		sql     string
	}{
		"header":        {1, "UPDATE qlock_locks SET data = CAST('1 nonsense' AS blob)"},
		"single record": {1, "UPDATE qlock_locks SET data = substr(data, 1, length(data) - 4)"},
		"record":        {2, "UPDATE qlock_requests SET data = CAST('1 nonsense' AS blob)"},
		// The lock's counts would otherwise keep it taken for ever, by nobody.
		"no records":                 {2, "DELETE FROM qlock_requests"},
		"no records of a large lock": {100, "DELETE FROM qlock_requests"},
		"a record too many": {2, "INSERT INTO qlock_requests SELECT name, 'x', state, place, deadline, job, " +
			"CAST('1 x' || substr(data, 3) AS blob) FROM qlock_requests LIMIT 1"},
	} {
		t.Run(name, func(t *testing.T) {
			db := sqltest.SQLite.Start(t)
			locks := db.Client(t, patient...)
			for range damage.holders {
				locktest.Hold(t, locks, "broken", core.WithLimit(damage.holders))
			}
			db.Exec(t, damage.sql)
			if _, err := locks.TryAcquire(t.Context(), "broken"); !errors.Is(err, core.ErrUnreadable) {
				t.Errorf("got %v, want ErrUnreadable", err)
			}
			locktest.Hold(t, locks, "other")
			_, err := locks.Clear(t.Context(), "broken")
			expect.OK(t, err)
			locktest.Hold(t, locks, "broken")
		})
	}
}

func TestOptionsForRedisAloneAreRefused(t *testing.T) {
	backend := sqltest.SQLite.StartEmpty(t).Backend(t)
	for _, opt := range []core.ClientOption{core.WithReplicas(1), core.WithQuarantine(), core.WithPrefix(strings.Repeat("p", 201))} {
		if _, err := core.Open(backend, opt); !errors.Is(err, core.ErrInvalid) {
			t.Errorf("got %v, want ErrInvalid", err)
		}
	}
	if _, err := core.Open(nil); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("a nil backend gave %v, want ErrInvalid", err)
	}
}

func TestCoreLinksNoSQLDriver(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "github.com/queuedlock/qlock/core").Output()
	expect.OK(t, err)
	for _, driver := range []string{"pgx", "mysql", "sqlite"} {
		if strings.Contains(string(out), driver) {
			t.Errorf("core depends on %s", driver)
		}
	}
}
