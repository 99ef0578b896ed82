//go:build unix

package main

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/report/reporttest"
)

func TestShowAndLsSayWhichOrderedJobANameWaitsFor(t *testing.T) {
	s := newShell(t)
	jobs := reporttest.Start(t, s.server, s.server)
	jobs.Retry("a", 2)
	jobs.Halt("z", 1)
	s.hold("plain")

	s.run(0, "show", "a", "--job", "fail-a").says(
		"a is waiting", "wait for job default/fail-a (sync), which retries at", "2 jobs behind", "Job fail-a is the first").omits("has not reached")
	s.run(0, "show", "z", "--job", "z-0").says("z is halted", "halted by job default/fail-z", "The halt ends when", "may be among")
	got := decode[shown](s.run(0, "show", "a", "--job", "fail-a", "--json"))
	if q := got.Sequences[0]; !got.JobIsFirst || q.Behind != 2 || !q.HasFailed || time.Until(q.At) < 50*time.Minute {
		t.Fatalf("%+v", got)
	}
	s.run(0, "ls").says("ORDERED JOBS", "\nz ", "halted", "\na ", "waiting", "retries in", "2 behind", "\nplain", "Halted: 1 name")
	s.run(0, "__complete", "show", "").says("a\nplain\nz\n")

	s.run(0, "__complete", "unlock", "").omits("z\n")
	for _, args := range [][]string{{"unlock", "z"}, {"clear", "z"}, {"clear", "--starting", "a"}, {"sweep"}} {
		s.run(0, args...).says("Removed 0 holders and 0 waiters from 0 locks")
	}
	s.hold("z")
	s.run(0, "show", "z").says("z is held, halted", "Held for", "halted by")
	if list := decode[report.List](s.run(0, "ls", "--json")); list.Total != 3 || list.Halted != 1 || list.Behind != 3 || list.Locks[0].Status != report.Held {
		t.Fatalf("%+v", list)
	}
}

func TestWatchFollowsOrderedJobsAndKeepsTheirTextPlain(t *testing.T) {
	s := newShell(t)
	const odd = "x\x1b[2J\u202e"
	jobs := reporttest.Start(t, s.server, s.server)
	jobs.Retry(odd, 1)
	one, all := s.start("watch", odd, "--interval", "10ms").await("1 job behind"), s.start("watch", "--interval", "10ms").await("1 behind")
	jobs.Add(odd, "more")
	one.await("2 jobs behind").signal(syscall.SIGTERM).exits(0).omits("\x1b", "\u202e")
	all.await("2 behind").signal(syscall.SIGTERM).exits(0).omits("\x1b", "\u202e")
	if n := strings.Count(one.output(), "1 job behind"); n != 1 {
		t.Fatalf("an unchanged sequence was printed %d times", n)
	}
}
