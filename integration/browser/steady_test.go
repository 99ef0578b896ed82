package browser

import (
	"errors"
	"fmt"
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

func TestAJobFarDownALineIsFoundByPagingOrByEitherSearch(t *testing.T) {
	b := newTab(t)
	locktest.Hold(t, b.locks, "account:7")
	ids := make([]string, 300)
	for i := range ids {
		ids[i] = "job-" + strconv.Itoa(i+1)
	}
	locktest.Park(t, b.locks, "account:7", ids...)
	b.open()
	b.search("job-250")
	b.sees(firstRow, "job default/job-250 is number 250 in line")
	b.picture("found")
	b.follow(firstRow + " a")
	b.sees("#line tbody tr", "default/job-250")
	b.picture("filtered")

	b.openLock("account:7")
	b.follow("#next")
	b.follow("#next")
	b.sees("#line tbody tr", "default/job-201")
	if b.count("#next") != 0 || b.count("#previous") != 1 {
		t.Error("the last page leads on, or not back")
	}
	b.do(chromedp.SendKeys(chromedp.CSS("#filter"), "BILLING job-17"))
	b.sees("#line tbody tr", "default/job-17\t")
}

func TestRowsStayWhileTheyAreInUse(t *testing.T) {
	const row = `document.querySelector('#locks a[href="?lock=b"]')`
	for name, use := range map[string]func(*tab){
		"focus":     func(b *tab) { eval[bool](b, row+".focus(), true") },
		"selection": func(b *tab) { eval[bool](b, "getSelection().selectAllChildren("+row+"), true") },
		"pointer":   func(b *tab) { b.pointAt(`#locks a[href="?lock=b"]`) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newTab(t)
			leaving := locktest.Hold(t, b.locks, "a")
			locktest.Hold(t, b.locks, "b")
			b.open()
			b.sees("#total", "2")
			use(b)
			const state = `JSON.stringify([used.isConnected, used.getBoundingClientRect(), document.activeElement === used, String(getSelection())])`
			before := eval[string](b, "window.used = "+row+", "+state)

			expect.OK(b, leaving.Release(t.Context()))
			for _, name := range []string{"c, whose name is much longer than those of the others", "d"} {
				locktest.Hold(t, b.locks, name)
				locktest.Wait(t, b.locks, name)
			}
			b.sees("#total", "3")
			b.sees("#locks", "d\t")
			if after := eval[string](b, state); after != before {
				t.Errorf("the row was %s, and is %s", before, after)
			}

			eval[bool](b, "used.blur(), getSelection().empty(), true")
			b.do(chromedp.MouseEvent("mouseMoved", 1, 1))
			b.sees(firstRow, "c, whose")
			if b.count(firstRow) != 3 || !eval[bool](b, "used.isConnected") {
				t.Error("the rows were not put in order, or lost their identity then")
			}
		})
	}
}

func TestADoubleClickOnEvictAndThenBackEvictOnce(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	victim := locktest.Hold(t, b.locks, "deploy")
	successors := make(chan *core.Lease, 1)
	go func() {
		lease, _ := b.locks.Acquire(t.Context(), "deploy")
		successors <- lease
	}()
	b.openLock("deploy")
	b.sees("#summary", "1 in line")
	b.follow("#unlock")

	// The second click comes while the first one's request waits for Redis.
	b.redis.Freeze()
	time.AfterFunc(500*time.Millisecond, b.redis.Thaw)
	eval[bool](b, "(e => { setTimeout(() => e.click()); setTimeout(() => e.click(), 200); return true })(document.getElementById('evict'))")
	successor := testserver.Receive(t, successors)
	token := strconv.FormatInt(successor.Token(), 10)
	b.sees("#notice", "Evicted 1 holder")
	b.sees("#holders", token)
	b.picture("evicted")

	eval[bool](b, "setTimeout(() => history.back()), true")
	b.sees("#notice", "no longer")
	b.sees("#holders", token)
	locktest.Wait(t, b.locks, "deploy")
	b.sees("#summary", "1 in line")
	if b.count("#evict, #problem, #offline:not([hidden])") != 0 {
		t.Error("going back offers to evict the successor, or reports a failure")
	}
	if err := victim.Release(t.Context()); !errors.Is(err, core.ErrLost) || successor.Context().Err() != nil {
		t.Errorf("the victim has %v, and its successor %v", err, successor.Context().Err())
	}
}

func TestAPhoneShowsTheNameTheLineAndTheHolder(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	const name = "account:a-customer-with-quite-a-long-name"
	locktest.Hold(t, b.locks, name, core.WithTTL(time.Hour), core.WithMetadata(map[string]string{"invoice": "19"}))
	locktest.Hold(t, b.locks, "deploy")
	locktest.Park(t, b.locks, name, "4211", "4212")
	b.do(chromedp.EmulateViewport(390, 800))
	fits := func(page string) {
		t.Helper()
		b.picture("phone-" + page)
		if eval[bool](b, "[...document.querySelectorAll('td')].some(cell => cell.getBoundingClientRect().right > innerWidth)") {
			t.Errorf("a cell of the %s is off screen", page)
		}
	}
	b.open()
	b.sees(firstRow, "billing")
	b.sees(firstRow+" .line", "2")
	fits("list")
	b.follow(firstRow + " a")
	b.sees("#line", "default/4212")
	fits("lock")
}

func TestWordsMatchInAnyOrderAndNamesShowAsTheyAre(t *testing.T) {
	b := newTab(t)
	const family = "\U0001F468\u200d\U0001F469\u200d\U0001F467"
	for _, name := range []string{"acme:account", "two  spaces", family} {
		locktest.Hold(t, b.locks, name)
	}
	b.open()
	b.sees("#locks", "two  spaces")
	b.sees("#locks", family)
	b.search("account acme")
	b.sees("#total", "1")
	b.sees(firstRow, "acme:account")
}

func TestAHungStoreKeepsTheScrollPositionAndIsPlainlyReported(t *testing.T) {
	b := newTab(t)
	locks := locktest.Client(t, b.redis.Client(t), core.WithLivenessTimeout(time.Hour))
	for i := range 60 {
		locktest.Hold(t, locks, fmt.Sprint("account:", i))
	}
	b.open()
	b.sees("#total", "60")
	eval[bool](b, "scrollTo(0, 900), true")
	b.redis.Freeze()
	b.sees("#problem", "did not answer")
	b.picture("hung")
	if !b.isInView("#problem") || eval[bool](b, "document.body.innerText.includes('context')") {
		t.Error("the message is out of view, or not plain")
	}
	b.redis.Thaw()
	b.sees("#total", "60")
	if y := eval[float64](b, "scrollY"); y != 900 {
		t.Errorf("the page has scrolled to %v", y)
	}
}
