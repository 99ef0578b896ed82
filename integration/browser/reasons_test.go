package browser

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/sqltest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Why a job is not running, and what to do about it.

// findsBehind searches for an ordered job, and follows the result to its lock.
func (b *tab) findsBehind(job, first string) {
	b.Helper()
	b.open()
	b.search(job)
	b.sees(firstRow, "job default/"+job+" waits for job default/"+first)
	b.picture("behind")
	b.follow(firstRow + " a")
	b.sees("#remarks", "waits for job default/"+first)
	b.sees("#summary", "run or delete the job there")
	b.picture("behind-lock")
}

func TestOnPostgreSQLARiverJobIsFoundBehindOneThatRetries(t *testing.T) {
	system, url := fleet.River.Start(t)
	db := sqltest.Database{Kind: sqltest.Postgres, Addr: url}
	expect.OK(t, db.Migrate(t.Context()))
	server := fleet.Server{
		Workers: 2, Locks: db.Client(t), Policy: core.PolicyOrdered, RetryDelay: time.Hour,
		Handle: func(ctx context.Context, job fleet.Job) error {
			return errors.Join(fleet.Work(ctx, job), errors.New("failed on purpose"))
		},
	}
	produce, err := system.Ordered(t.Context(), server)
	expect.OK(t, err)
	expect.OK(t, produce(t.Context(), append(fleet.Series("retrying", 5, 0), fleet.Series("running", 2, time.Hour)...)...))
	stop, err := system.Serve(server)
	expect.OK(t, err)
	defer stop()
	defer server.Locks.Close()

	// This client has no middleware, and so only the store's connection.
	b := newTabOn(t, db.Client(t), dashboard.WithUnlock())
	b.findsBehind("5", "1")
	b.openLock("running")
	b.sees("#summary", "1 job behind")
	b.follow("#unlock")
	b.sees("form.problem", "its retry comes before the later ones")
	b.follow("#evict")
	b.sees("#notice", "Evicted 1 holder")
	b.sees("#summary", "which retries at")
}

func TestOnAClusterEveryPrimarysLocksAndTasksAreFound(t *testing.T) {
	cluster := testserver.StartCluster(t, 3, false)
	dial := func() redis.UniversalClient {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}
	reporttest.StartOn(t, locktest.Client(t, dial()), dial()).Retry("account", 2)
	b := newTabOn(t, locktest.Client(t, dial()), dashboard.WithUnlock())
	owners := map[*testserver.Shard]bool{}
	for _, name := range []string{"a", "b", "c", "d", "e", "f", "g", "h", "i"} {
		locktest.Hold(t, b.locks, name)
		owners[cluster.Owner(cluster.Slot(t, "qlock:l:"+name))] = true
	}
	expect.Equal(t, "primaries with locks", len(owners), 3)
	b.open()
	b.sees("#total", "10")
	b.findsBehind("account-1", "fail-account")
	b.openLock("a")
	b.follow("#unlock")
	b.follow("#evict")
	b.sees(".title", "free")
}

func TestAJobOnAnotherServerIsFoundThroughTheMiddlewareOrElseAFlagIsNamed(t *testing.T) {
	server := testserver.StartRedis(t)
	workers := locktest.Client(t, server.Client(t))
	reporttest.StartOn(t, workers, testserver.StartRedis(t).Client(t)).Retry("account", 2)
	newTabOn(t, workers).findsBehind("account-1", "fail-account")

	b := newTabOn(t, locktest.Client(t, server.Client(t)))
	b.open()
	b.search("account-1")
	b.sees("#remarks", "Give --asynq URL")
}

func TestARateAndAVendorAreShownAsTheReason(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	terms := []core.Option{core.WithLimit(5), core.WithRate(1, time.Hour)}
	locktest.Hold(t, b.locks, "vendor", terms...)
	locktest.ParkWith(t, b.locks, "tenant", []core.Option{core.WithAlso("vendor", terms...)}, "7")
	b.open()
	b.sees(`tr[data-key="tenant"]`, "its line waits for vendor")
	b.sees(`tr[data-key="tenant"]`, "blocked")
	b.sees(`tr[data-key="vendor"]`, "rate-limited")
	b.picture("reasons")
	b.openLock("vendor")
	b.sees("#summary", "raise the rate")
	if b.count("#unlock") != 0 {
		t.Error("the page offers an eviction that would not help")
	}
}

func TestTheSearchesFindWhatThePageShows(t *testing.T) {
	b := newTab(t)
	other := locktest.Client(t, b.redis.Client(t), core.WithLabel("night shift"))
	locktest.Hold(t, b.locks, "deploy")
	locktest.Hold(t, other, "a")
	locktest.Wait(t, b.locks, "a", core.WithMetadata(map[string]string{"owner": "alice"}))
	locktest.Park(t, b.locks, "a", "257")
	for filter, want := range map[string]string{
		"owner=alice": "owner=alice", "job default/257": "default/257", "Night Shift at " + other.Identity().Host: "night shift",
	} {
		b.openLock("a")
		b.do(chromedp.SendKeys(chromedp.CSS("#filter"), filter))
		testserver.Eventually(t, "one row for "+filter, func() bool { return b.count("tbody tr") == 1 })
		b.sees("tbody tr", want)
	}
	for _, search := range []string{"night shift", "job default/257"} {
		b.open()
		b.search(search)
		b.sees("dt", "Matching")
		b.sees("#total", "1")
		b.sees(firstRow, "night shift")
	}
}
