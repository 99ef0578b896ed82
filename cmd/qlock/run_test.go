//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// stubborn ignores SIGTERM, and so does its child. Both keep the output open for
// longer than a test waits, so a process that is done has left neither behind.
const stubborn = `trap "" TERM; sleep 100 & echo ready; wait`

func (s *shell) script(text string, flags ...string) *process {
	return s.start(append(append([]string{"run", "job"}, flags...), "--", "sh", "-c", text)...)
}

func TestRunPassesOnTheTokenInputAndExitCode(t *testing.T) {
	s := newShell(t)
	p := s.command("run", "job", "--", "sh", "-c", `echo "$QLOCK_NAME $QLOCK_TOKEN."; read code; exit $code`)
	stdin, err := p.StdinPipe()
	expect.OK(t, err)
	p.start().await(".\n")
	holder := s.inspect("job").Holder
	if p.says(fmt.Sprintf("job %d.", holder.Token)); holder.Metadata["command"] != "sh" {
		t.Fatalf("%+v", holder)
	}
	fmt.Fprintln(stdin, 7)
	p.exits(7)
	s.expectHeld("job", false)
}

func TestRunWaitsItsTurnOrGivesUp(t *testing.T) {
	s := newShell(t)
	lease := s.hold("job")
	s.script("echo started", "--wait", "0").exits(exit.Busy).says("held by").omits("started")
	s.script("echo started", "--wait", "50ms").exits(exit.Busy).omits("started")

	inLine := func(n int) {
		testserver.Eventually(t, fmt.Sprint(n, " in line"), func() bool { return s.inspect("job").Waiting == n })
	}
	inLine(0)
	quitter := s.script("echo started")
	inLine(1)
	patient := s.script("echo started")
	inLine(2)
	quitter.signal(syscall.SIGTERM).exits(143).omits("started")
	inLine(1)
	patient.omits("started")
	expect.OK(t, lease.Release(t.Context()))
	patient.exits(0).says("started")
}

func TestRunSharesWithReadersAndWithinALimit(t *testing.T) {
	s := newShell(t)
	reader := s.hold("job", core.Shared())
	s.script("true", "--wait=0", "--shared").exits(0)
	s.script("true", "--wait=0").exits(exit.Busy)
	expect.OK(t, reader.Release(t.Context()))
	s.hold("job", core.WithLimit(2))
	s.script("true", "--wait=0", "--limit=2").exits(0)
	s.hold("job", core.WithLimit(2))
	s.script("true", "--wait=0", "--limit=2").exits(exit.Busy)
}

func TestRunPassesOnSignalsAndHoldsTheLockThroughTheCleanUp(t *testing.T) {
	s := newShell(t)
	p := s.script(`trap "echo usr1" USR1; trap "echo term" TERM; trap "exit 3" USR2; echo ready; while :; do sleep 0.05; done`).await("ready")
	p.signal(syscall.SIGUSR1).await("usr1").signal(syscall.SIGTERM).await("term\n")
	s.expectHeld("job", true)
	p.signal(syscall.SIGUSR2).exits(3)
	s.script("echo ready; exec sleep 100").await("ready").signal(syscall.SIGTERM).exits(143)
	s.expectHeld("job", false)
}

func TestTheWholeGroupStopsWhenTheLeaseEnds(t *testing.T) {
	t.Run("at the TTL", func(t *testing.T) {
		newShell(t).script(stubborn, "--ttl", "2s").exits(exit.LeaseEnded).says("reached its TTL")
	})
	t.Run("by an operator", func(t *testing.T) {
		s := newShell(t)
		p := s.script(`trap "echo warned; exit" TERM; echo ready; while :; do sleep 0.05; done`, "--kill-after", "30s").await("ready")
		s.run(0, "unlock", "job", "--yes")
		p.exits(exit.LeaseEnded).says("warned", "evicted")
	})
	t.Run("in an outage", func(t *testing.T) {
		s := newShell(t)
		p := s.script(stubborn, "--liveness", "2s").await("ready")
		s.server.Kill()
		p.exits(exit.LeaseEnded).says("could not be renewed")
	})
	t.Run("when a signal ends the command", func(t *testing.T) {
		newShell(t).script(`trap "" TERM; sleep 100 & kill -KILL $$`, "--kill-after=0").exits(137).says("were stopped")
	})
	t.Run("when qlock is killed", func(t *testing.T) {
		// An answered signal shows that qlock has finished starting the command.
		p := newShell(t).script(`trap "echo up" USR1; trap "" TERM; echo ready; for i in 1 2; do sleep 100 & wait; done`).await("ready")
		p.signal(syscall.SIGUSR1).await("up").signal(syscall.SIGKILL).exits(-1)
	})
}

func TestTheCommandIsDeadBeforeTheLockPassesOn(t *testing.T) {
	for name, test := range map[string]struct {
		flags []string
		end   func(*shell, *process, *testserver.Proxy)
	}{
		"at the TTL":         {[]string{"--ttl=1s"}, func(*shell, *process, *testserver.Proxy) {}},
		"by an operator":     {nil, func(s *shell, _ *process, _ *testserver.Proxy) { s.run(0, "unlock", "job", "--yes") }},
		"when cut off":       {[]string{"--liveness=4s", "--kill-after=1h"}, func(_ *shell, _ *process, link *testserver.Proxy) { link.Blackhole() }},
		"when it is stopped": {[]string{"--liveness=4s"}, func(_ *shell, p *process, _ *testserver.Proxy) { p.signal(syscall.SIGSTOP) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			link := testserver.NewProxy(t, s.server.Addr)
			p := s.script(`trap "" TERM; echo "$$."; exec sleep 100`, append(test.flags, "--redis=redis://"+link.Addr)...).await(".")
			pid, err := strconv.Atoi(strings.Trim(p.stdout.String(), ".\n"))
			expect.OK(t, err)
			test.end(s, p, link)
			_, err = s.locks.Acquire(t.Context(), "job")
			expect.OK(t, err)
			if syscall.Kill(pid, 0) == nil {
				t.Error("the command runs beside the next holder")
			}
			link.Resume()
			_ = p.Process.Signal(syscall.SIGCONT) // it may have ended
			p.exits(exit.LeaseEnded)
		})
	}
}

func TestTheLockIsHeldUntilWhatTheCommandStartedHasEnded(t *testing.T) {
	start := func(t *testing.T) (*shell, *process, func() error) {
		s := newShell(t)
		p := s.command("run", "job", "--", "sh", "-c", `exec 3<&0; (cat <&3; echo whole) &`)
		stdin, err := p.StdinPipe()
		expect.OK(t, err)
		p.start().await("still run")
		s.expectHeld("job", true)
		return s, p, stdin.Close
	}
	t.Run("by itself", func(t *testing.T) {
		s, p, finish := start(t)
		expect.OK(t, finish())
		p.exits(0).says("whole")
		s.expectHeld("job", false)
	})
	t.Run("by a signal", func(t *testing.T) {
		_, p, _ := start(t)
		p.signal(syscall.SIGTERM).exits(143).says("were stopped").omits("whole")
	})
	t.Run("with the lease", func(t *testing.T) {
		s, p, _ := start(t)
		s.run(0, "unlock", "job", "--yes")
		p.exits(exit.LeaseEnded).says("were stopped").omits("whole")
	})
}

func TestRunNeverWaitsForTheRunThatStartedIt(t *testing.T) {
	s := newShell(t)
	nested := func(runs ...string) *process {
		var args []string
		for _, run := range runs {
			args = append(append(append(args, binary, "run"), strings.Fields(run)...), "--")
		}
		return s.start(append(args[1:], "true")...)
	}
	const why = "held by the qlock run that started this one"
	nested("job", "job").exits(exit.Usage).says(why)
	nested("job", "other", "job").exits(exit.Usage).says(why)
	nested("job", "job --wait=1h").exits(exit.Busy).says(why)
	nested("job --shared", "job").exits(exit.Usage).says(why)
	nested("job --limit=2", "job --limit=2", "job --limit=2").exits(exit.Usage).says(why)
	nested("job --shared", "job --shared").exits(0)

	// These wait for somebody else.
	for _, tc := range []struct {
		outer, inner, prefix string
		limit                int
	}{{"job", "job --prefix=shop", "shop", 1}, {"job --limit=2", "job --limit=2", "qlock", 2}} {
		locks := locktest.Client(t, s.server.Client(t), core.WithPrefix(tc.prefix))
		lease := locktest.Hold(t, locks, "job", core.WithLimit(tc.limit))
		p := nested(tc.outer, tc.inner)
		testserver.Eventually(t, "the inner run waits", func() bool { return locktest.Inspect(t, locks, "job").Waiting == 1 })
		expect.OK(t, lease.Release(t.Context()))
		p.exits(0)
	}
}

func TestTheCommandInheritsOpenFiles(t *testing.T) {
	s := newShell(t)
	p := s.command("run", "job", "--", "sh", "-c", "cat <&3")
	file, more, err := os.Pipe()
	expect.OK(t, err)
	defer file.Close()
	fmt.Fprint(more, "from the caller")
	expect.OK(t, more.Close())
	p.ExtraFiles = []*os.File{file}
	p.start().exits(0).says("from the caller")
}

func TestRunRefusesNonsenseBeforeItWaits(t *testing.T) {
	s := newShell(t)
	s.hold("job")
	s.run(exit.NotFound, "run", "job", "--", "no-such-program")
	text := filepath.Join(t.TempDir(), "text")
	expect.OK(t, os.WriteFile(text, nil, 0o600))
	s.run(exit.CannotRun, "run", "job", "--", text)
	expect.OK(t, os.Chmod(text, 0o700))
	s.run(exit.CannotRun, "run", "free", "--", text).says("format error")
	s.run(exit.Usage, "run", "job", "true").says("then --")
	s.run(exit.Usage, "run", "", "--", "true").says("name is empty")
	for _, flags := range [][]string{{"--ttl=0"}, {"--wait=-1s"}, {"--limit=0"}, {"--limit=2", "--shared"}, {"--kill-after=-1s"}, {"--liveness=0"}} {
		s.script("true", flags...).exits(exit.Usage)
	}
}
