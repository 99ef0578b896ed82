package browser

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
	"github.com/queuedlock/qlock/internal/testing/locktest"
)

func TestANameHasRoomAtEveryWidthAndAFingerAtEveryTarget(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	const name = "account:of-24-characters"
	locktest.Hold(t, b.locks, name, core.Shared())
	locktest.Hold(t, b.locks, name, core.Shared())
	b.open()
	b.sees(firstRow, name)
	for width := int64(700); width <= 1300; width += 10 {
		b.do(chromedp.EmulateViewport(width, 640))
		if lines := eval[int](b, `document.querySelector("#locks .name a").getClientRects().length`); lines != 1 {
			t.Fatalf("at %d px the name takes %d lines", width, lines)
		}
	}

	b.do(chromedp.EmulateViewport(390, 800))
	for _, next := range []string{firstRow + " a", "#unlock", "#evict"} {
		const small = `[...document.querySelectorAll("a, button, input:not([type=hidden])")]
			.filter(e => Math.min(e.offsetWidth, e.offsetHeight) < 44).map(e => e.outerHTML).join()`
		if found := eval[string](b, small); found != "" {
			t.Errorf("these are under 44 px: %s", found)
		}
		b.follow(next)
	}
}

func TestTheQuestionListsEveryHolderThatItCounts(t *testing.T) {
	b := newTab(t, dashboard.WithUnlock())
	for range 130 {
		locktest.Hold(t, b.locks, "pool", core.Shared())
	}
	b.openLock("pool")
	b.follow("#unlock")
	b.sees("form.problem", "Evict 130 holders?")
	if rows := b.count("#holders tbody tr"); rows != 130 {
		t.Errorf("it lists %d", rows)
	}
	b.follow("#evict")
	b.sees("#notice", "Evicted 130 holders")
}
