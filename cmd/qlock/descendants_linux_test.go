package main

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// strays starts processes that leave the command's group, its session and their
// parent. Each keeps the output open for longer than a test waits.
const strays = `
	timeout 100 sh -c 'echo one; exec sleep 100' &
	(setsid env -i sh -c 'trap "" TERM; echo two; exec sleep 100' &)
	read go`

func TestEveryDescendantStopsThoughItLeftTheGroup(t *testing.T) {
	start := func(t *testing.T, flags ...string) (*shell, *process, func() error) {
		s := newShell(t)
		p := s.command(append(append([]string{"run", "job", "--kill-after=100ms"}, flags...), "--", "sh", "-c", strays+"; true")...)
		stdin, err := p.StdinPipe()
		expect.OK(t, err)
		return s, p.start().await("one").await("two"), stdin.Close
	}
	t.Run("when the lease ends", func(t *testing.T) {
		s, p, _ := start(t)
		s.run(0, "unlock", "job", "--yes")
		p.exits(exit.LeaseEnded)
	})
	t.Run("at a signal after the command has returned", func(t *testing.T) {
		_, p, finish := start(t)
		expect.OK(t, finish())
		p.await("still run").signal(syscall.SIGTERM).exits(143)
	})
	t.Run("when qlock is killed", func(t *testing.T) {
		_, p, _ := start(t, "--kill-after=1h")
		p.signal(syscall.SIGKILL).exits(-1)
	})
}

func TestAChildThatQlockInheritedIsNotTheCommands(t *testing.T) {
	p := newShell(t).command()
	p.Path, p.Args = "/bin/bash", []string{"bash", "-c", `exec "$0" run job -- true > >(cat; echo survived)`, binary}
	p.start().exits(0).says("survived")
}

func TestTheGroupStopsWhenTheSupervisorIsKilled(t *testing.T) {
	s := newShell(t)
	// An answered signal shows that the supervisor has finished starting the command.
	p := s.script(`trap "echo up" USR1; echo "$PPID."; for i in 1 2; do sleep 100 & wait; done`).await(".")
	supervisor, err := strconv.Atoi(strings.Trim(p.stdout.String(), ".\n"))
	expect.OK(t, err)
	p.signal(syscall.SIGUSR1).await("up")
	expect.OK(t, syscall.Kill(supervisor, syscall.SIGKILL))
	p.exits(exit.Failure).says("watched over the command has died")
	s.expectHeld("job", false)
}
