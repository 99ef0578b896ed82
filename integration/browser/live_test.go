package browser

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// What a refresh may and may not change.

func TestASelectionBetweenTimersStays(t *testing.T) {
	b := newTab(t)
	locktest.Hold(t, b.locks, "a")
	locktest.Park(t, b.locks, "a", "4211")
	b.openLock("a")
	const line = "#summary p:last-child"
	eval[bool](b, `(text => (at => getSelection().setBaseAndExtent(text, at, text, at + 4))(text.data.indexOf("4211")))(
		document.querySelector("`+line+`").firstChild), true`)
	before := b.texts(line)
	// This changes the sentence at its start too, and puts another in front of it.
	locktest.Park(t, b.locks, "a", "4212")
	expect.OK(b, b.locks.Pause(t.Context(), "a", time.Hour))
	b.sees("#summary", "It is paused")
	if selected := eval[string](b, "String(getSelection())"); selected != "4211" || b.texts(line) == before {
		t.Errorf("%q is selected in %q, which was %q", selected, b.texts(line), before)
	}
}

// openLongList shows more locks than fit in the window, and returns their leases.
func (b *tab) openLongList() (leases []*core.Lease) {
	for i := range 60 {
		leases = append(leases, locktest.Hold(b, b.locks, fmt.Sprintf("account:%02d", i)))
	}
	b.open()
	b.sees("#total", "60")
	return leases
}

func TestWhatRemainsOfALongListComesIntoView(t *testing.T) {
	b := newTab(t)
	leases := b.openLongList()
	eval[bool](b, "scrollTo(0, 1500), true")
	b.pointAt("#locks tbody tr:nth-child(40)")
	for _, lease := range leases[1:] {
		expect.OK(b, lease.Release(t.Context()))
	}
	testserver.Eventually(t, "one row", func() bool { return b.count(firstRow) == 1 })
	if !b.isInView(firstRow) {
		t.Error("the page is blank")
	}
}

func TestARestingPointerLeavesTheRealHoldersAndTheTrueOrder(t *testing.T) {
	b := newTab(t)
	join := func() *core.Lease { return locktest.Hold(t, b.locks, "pool", core.Shared()) }
	first, second := join(), join()
	b.openLock("pool")
	b.pointAt("#holders tbody tr")
	third := join()
	expect.OK(b, first.Release(t.Context()))
	testserver.Eventually(t, "the real holders alone", func() bool {
		return b.texts(`#holders [data-label="Token"]`) == fmt.Sprint(second.Token(), third.Token())
	})

	locktest.Park(t, b.locks, "pool", "1", "2", "3")
	b.sees("#line", "default/3")
	b.pointAt("#line tbody tr")
	const urgent = 12
	for i := range urgent {
		locktest.Wait(t, b.locks, "pool", core.WithPriority(1+i))
	}
	b.sees("#summary", "15 in line")
	if got := b.texts(`#line [data-label="#"]`); got != "1 2 3 4 5 6 7 8 9 10 11 12 13 14 15" {
		t.Errorf("the line reads %s", got)
	}
	if !b.isInView("#holders tbody tr") {
		t.Error("the holders are out of view")
	}
}

func TestAnEvictionDuringAHangIsSaidToBeUnknownAndThenShown(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	victim := locktest.Hold(t, locktest.Client(t, b.redis.Client(t), core.WithLivenessTimeout(time.Hour)), "deploy")
	b.openLock("deploy")
	b.redis.Freeze()
	b.follow("#unlock")
	b.sees("#problem", "unavailable")
	b.redis.Thaw()
	b.sees("#victim", strconv.FormatInt(victim.Token(), 10))
	if b.count("#offline:not([hidden])") != 0 {
		t.Error("the dashboard is said not to answer")
	}

	b.redis.Freeze()
	b.follow("#evict")
	b.sees("#notice", "outcome is unknown")
	b.picture("unknown")
	b.redis.Thaw()
	testserver.Receive(t, victim.Context().Done())
	b.sees(".title", "free")
}

func TestALinkCannotClaimAnEvictionAndABadOneIsNotRetried(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	locktest.Hold(t, b.locks, "deploy")
	for _, outcome := range []string{"5", "unknown"} {
		if b.openLock("deploy&evicted=" + outcome); b.count("#notice") != 0 {
			t.Errorf("the page says %q", b.texts("#notice"))
		}
	}
	b.openLock("deploy&page=0")
	b.sees("#problem", "page must be a number")
	if strings.Contains(b.texts("#problem"), "keeps trying") || b.count("main[data-live]") != 0 {
		t.Error("the page keeps trying")
	}
}

func TestARowInUseThatIsOutOfViewMovesNothing(t *testing.T) {
	b := newTab(t)
	leases := b.openLongList()
	eval[bool](b, `document.querySelector('tr[data-key="account:50"] a').focus(), scrollTo(0, 0), true`)
	for _, lease := range leases[:30] {
		expect.OK(b, lease.Release(t.Context()))
	}
	b.sees("#total", "30")
	if !b.isInView("#total") || !b.isInView(firstRow) {
		t.Error("the page is blank")
	}
}
