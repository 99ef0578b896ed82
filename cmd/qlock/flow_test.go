//go:build unix

package main

import (
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestPauseHoldsALockBackUntilUnpause(t *testing.T) {
	s := newShell(t)
	s.run(64, "pause", "k", "soon").says(`"soon" is not a positive duration`)
	s.run(0, "pause", "k", "1h").says("k is paused for 1h")
	s.run(0, "ls").says("k", "paused")
	s.run(75, "run", "--wait", "0", "k", "--", "true").says("paused")
	waiter := s.wait("k")
	s.run(0, "show", "k").says("k is paused", "granted to nobody for 59m")
	s.run(0, "unpause", "k").says("k is not paused")
	expect.OK(t, testserver.Receive(t, waiter))
}

func TestRunKeepsToARate(t *testing.T) {
	s := newShell(t)
	s.run(64, "run", "--rate", "fast", "k", "--", "true").says("10/s")
	s.run(64, "run", "--burst", "2", "k", "--", "true").says("needs WithRate")
	for _, code := range []int{0, 0, 75} {
		s.run(code, "run", "--rate", "1/h", "--burst", "2", "--wait", "0", "k", "--", "true")
	}
	s.run(0, "clear", "k", "--yes")
	for range 2 {
		s.run(0, "run", "--rate", "1/h", "--burst", "2", "--wait", "0", "k", "--", "true")
	}
	locktest.Wait(t, s.locks, "k", core.WithRate(1, time.Hour), core.WithBurst(2))
	s.run(0, "show", "k").says("k is rate-limited", "next grant in 59m", "one every 1h0m0s, burst 2")
}

func TestShowNamesTheOtherLockThatAJobWaitsFor(t *testing.T) {
	s := newShell(t)
	s.hold("z")
	locktest.ParkWith(t, s.locks, "k", []core.Option{core.WithAlso("z")}, "7")
	s.run(0, "show", "k", "--job", "7").says("another of its locks, z. It keeps its rank", "Job 7", "another of its locks, z", "standing by", "waits for z")
	s.run(0, "show", "k").says("k is blocked", "Look at that lock")
	s.run(0, "ls").says("blocked", "the line waits for z").omits("unclaimed")
}

func TestASemaphoreWithRoomIsShownAsRateLimited(t *testing.T) {
	s := newShell(t)
	for name, limit := range map[string]int{"room": 2, "full": 1} {
		terms := []core.Option{core.WithLimit(limit), core.WithRate(1, time.Hour)}
		s.hold(name, terms...)
		locktest.Wait(t, s.locks, name, terms...)
	}
	s.run(0, "show", "room").says("room is rate-limited", "an eviction would not help", "raise the rate")
	s.run(0, "show", "full").says("full is held")
	s.run(0, "ls", "room").says("rate-limited")
}
