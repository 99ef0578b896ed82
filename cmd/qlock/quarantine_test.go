package main

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// evict has the server evict a key that is no lock's, and then leaves it room.
func (s *shell) evict() {
	rdb, before := s.server.Client(s), s.server.Info(s, "evicted_keys")
	s.server.Do(s, "config", "set", "maxmemory", "4mb", "maxmemory-policy", "volatile-ttl")
	n := 0
	testserver.Eventually(s, "an eviction", func() bool {
		n++
		rdb.Set(s.Context(), "filler"+strconv.Itoa(n), strings.Repeat("x", 256<<10), time.Minute)
		return s.server.Info(s, "evicted_keys") != before
	})
	s.server.Do(s, "config", "set", "maxmemory", "1gb", "maxmemory-policy", "noeviction")
}

func TestRunWaitsOutAQuarantineWhateverItsWait(t *testing.T) {
	for _, wait := range []string{"--wait=0", "--wait=50ms", "--limit=1"} {
		t.Run(wait, func(t *testing.T) {
			s := newShell(t)
			s.evict()
			s.run(0, "run", wait, "--liveness=2s", "nightly", "--", "echo", "ran").says("ran", "may have lost data", "waiting")
		})
	}
}

func TestRunFindsAHeldLockBusyAfterAQuarantine(t *testing.T) {
	s := newShell(t)
	locktest.Hold(t, locktest.Client(t, s.server.Client(t), core.WithLivenessTimeout(time.Hour), core.WithoutQuarantine()), "nightly")
	s.evict()
	s.run(exit.Busy, "run", "--wait=0", "--liveness=2s", "nightly", "--", "true").says("waiting", "is busy: held by")
}

func TestRunSaysNothingOfTheWaitOnANewServer(t *testing.T) {
	newShell(t).run(0, "run", "--wait=0", "nightly", "--", "true").omits("lost data")
}

func TestDoctorShowAndLsTellOfAQuarantine(t *testing.T) {
	s := newShell(t)
	s.run(0, "show", "nightly").says("is free").omits("lost data")
	s.evict()
	s.run(exit.Failure, "doctor").says("DANGER", "quarantine", "nothing is granted for", "it has evicted keys")
	s.run(0, "show", "nightly").says("is quarantined", "may have lost data", "grants no lock for")
	s.run(0, "ls").says("No locks are in use", "grants no lock for")
}
