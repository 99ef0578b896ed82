package browser

import (
	"errors"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const firstRow = "#locks tbody tr"

func TestTheListIsLiveSearchableAndLeadsToEachLock(t *testing.T) {
	b := newTab(t)
	b.open()
	b.sees("main", "No locks are in use")
	locktest.Hold(t, b.locks, "account:acme", core.WithTTL(time.Minute), core.WithMetadata(map[string]string{"invoice": "19"}))
	locktest.Hold(t, b.locks, "deploy")
	b.sees("#total", "2")
	locktest.Wait(t, b.locks, "deploy")
	b.sees(firstRow, "deploy")
	locktest.Wait(t, b.locks, "account:acme", core.WithPriority(5))
	locktest.Park(t, b.locks, "account:acme", "4211", "4212", "4213")
	b.sees(firstRow, "account:acme")

	b.search("ACM")
	b.sees("#total", "1")
	b.follow(firstRow + " a")
	b.sees("#summary", "4 in line")
	b.sees("#holders", "invoice=19")
	b.sees("#line", "default/4213")
	if b.count("#unlock") != 0 {
		t.Error("a read-only dashboard offers to unlock")
	}
	var backgrounds []string
	for _, scheme := range []string{"light", "dark"} {
		b.prefer(scheme)
		b.picture("lock-" + scheme)
		backgrounds = append(backgrounds, eval[string](b, "getComputedStyle(document.body).backgroundColor"))
	}
	if backgrounds[0] == backgrounds[1] {
		t.Errorf("both colour schemes have the background %s", backgrounds[0])
	}
	b.do(chromedp.EmulateViewport(390, 700))
	b.picture("narrow")
	if eval[bool](b, "document.documentElement.scrollWidth > innerWidth") {
		t.Error("the page is wider than a phone")
	}
}

func TestMarkupStaysTextAndAnOddlyNamedLockCanBeUnlocked(t *testing.T) {
	const markup = `</title></main>"'><img src=x onerror="document.title='ran'"><b>&amp;#%`
	const name = markup + "\u202e\n\xff"
	b := newTab(t, dashboard.WithUnlock())
	locks := locktest.Client(t, b.redis.Client(t), core.WithLabel(markup))
	b.open()
	lease := locktest.Hold(t, locks, name, core.WithMetadata(map[string]string{markup: markup}))
	locktest.Park(t, locks, name, markup+"1")
	plain := func() {
		t.Helper()
		if b.count("img, b") != 0 || eval[bool](b, `document.body.innerText.includes("\u202e")`) {
			t.Fatal("users' text has become part of the page")
		}
	}
	b.sees(firstRow, strconv.Quote(name)) // by a refresh
	plain()
	b.search(markup)
	b.sees("dt", "Matching")
	b.do(chromedp.Reload())
	if plain(); eval[string](b, "document.getElementById('search').value") != markup {
		t.Fatal("the search did not survive a reload")
	}
	b.follow(firstRow + " a")
	b.sees("#holders", markup+"="+markup)
	b.sees("#line", "default/"+markup)
	plain()

	b.follow("#unlock")
	b.picture("confirm")
	plain()
	expect.OK(b, lease.Context().Err())
	b.follow("#evict")
	b.sees("#summary", "Nobody holds it")
	if err := lease.Release(t.Context()); !errors.Is(err, core.ErrLost) {
		t.Fatal(err)
	}
}

func TestAHoldersOwnButtonEvictsItAlone(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	kept, chosen := locktest.Hold(t, b.locks, "pool", core.Shared()), locktest.Hold(t, b.locks, "pool", core.Shared())
	b.open()
	b.sees(firstRow, "pool")
	b.follow(firstRow + " a")
	b.picture("holders")
	b.follow("#holders tbody tr:nth-child(2) .button")
	b.sees("#victim", strconv.FormatInt(chosen.Token(), 10))
	b.follow("#evict")
	if err := chosen.Release(t.Context()); !errors.Is(err, core.ErrLost) {
		t.Fatal(err)
	}
	expect.OK(b, kept.Release(t.Context()))
}

func TestThePageSaysWhenRedisOrTheDashboardIsDown(t *testing.T) {
	b := newTab(t)
	locktest.Hold(t, b.locks, "deploy")
	b.open()
	b.sees(firstRow, "deploy")
	b.redis.Kill()
	b.sees("#problem", "The store is unavailable")
	b.picture("down")
	if b.count(firstRow) != 0 {
		t.Error("an old list is shown during the outage")
	}
	b.redis.Start(t)
	b.sees("main", "No locks are in use")
	b.web.Close()
	b.sees("#offline", "does not answer")
}

func TestAHundredThousandLocksStayUsable(t *testing.T) {
	const n = 100_000
	b := newTab(t)
	rdb := b.redis.Client(t)
	// Copies of one held lock are far quicker to make than as many leases.
	locktest.Hold(t, locktest.Client(t, rdb, core.WithLivenessTimeout(time.Hour)), "user:0")
	const copies = `for i = ARGV[1], ARGV[2] do redis.call('COPY', KEYS[1], 'qlock:l:user:' .. i) end return 0`
	for from := 1; from < n; from += 10_000 {
		expect.OK(b, rdb.Eval(t.Context(), copies, []string{"qlock:l:user:0"}, from, min(from+9_999, n-1)).Err())
	}
	locktest.Wait(t, b.locks, "user:77777")
	before := liveHeap()

	b.open()
	b.sees(firstRow, "user:")
	b.sees("#total", "100,000")
	b.sees(firstRow, "user:77777")
	b.picture("many")
	if rows := b.count(firstRow); rows != 100 {
		t.Errorf("the page has %d rows", rows)
	}
	// That is about 100 bytes a lock, too few to keep them all.
	if grown := liveHeap() - before; grown > 10<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	b.search("user:4242")
	b.sees(firstRow, "user:4242\t")
	testserver.Eventually(t, "all matches", func() bool { return b.count(firstRow) == 11 })
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
