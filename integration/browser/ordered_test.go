package browser

import (
	"testing"

	"github.com/queuedlock/qlock/internal/report/reporttest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
)

func TestAHaltedNameLeadsTheListAndSaysHowToGoOn(t *testing.T) {
	const markup = "<b>account:7"
	b := newTab(t)
	jobs := reporttest.Start(t, b.redis, b.redis)
	locktest.Hold(t, b.locks, "deploy")
	jobs.Retry("account:acme", 3)
	b.open()
	b.sees(firstRow, "job default/fail-account:acme retries in")
	jobs.Halt(markup, 1)
	b.sees(firstRow, "job default/fail-"+markup+" halted it, 1 behind")
	b.sees("#halted", "1")
	b.sees("#behind", "4")
	b.picture("ordered")
	bold := b.count("b")

	b.follow(firstRow + " a")
	b.sees(".title", "halted")
	b.sees("#summary", "The halt ends when")
	b.picture("halted")
	if bold+b.count("b") != 0 {
		t.Error("users' text has become part of the page")
	}
	expect.OK(b, jobs.Tasks.DeleteTask("default", "fail-"+markup))
	b.sees(".title", "free")
}

func TestManySummariesAreListedInBoundedMemory(t *testing.T) {
	b := newTab(t)
	jobs := reporttest.Start(t, b.redis, b.redis)
	jobs.Retry("a", 1)
	jobs.Halt("z", 0)
	jobs.Stop()
	reporttest.CopySummary(t, b.redis, "user:", 25_000-2)
	locktest.Hold(t, b.locks, "user:9999")
	before := liveHeap()

	b.open()
	b.sees("#coverage", "Scanned")
	b.sees("#total", "25,000")
	b.sees(firstRow, "halted")
	// Keeping them all would take twice that.
	if grown := liveHeap() - before; grown > 4<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
}
