//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func (s *shell) answer(text string, args ...string) *process {
	p := s.command(args...)
	p.Stdin = strings.NewReader(text)
	return p.start()
}

// asking returns a process that waits for its answer.
func (s *shell) asking(args ...string) (*process, io.Writer) {
	p := s.command(args...)
	stdin, err := p.StdinPipe()
	expect.OK(s.T, err)
	return p.start().await("[y/N]"), stdin
}

func TestUnlockAsksFirstAndServesTheNextInLine(t *testing.T) {
	s := newShell(t)
	lease := s.hold("deploy")
	s.hold("deploy-eu")
	next := s.wait("deploy")
	for _, answer := range []string{"", "\n", "no\n"} {
		s.answer(answer, "unlock", "deploy").exits(exit.Failure).says("billing at", "evicts 1 holder from 1 lock", "nothing was changed")
	}
	p, _ := s.asking("unlock", "deploy")
	p.signal(syscall.SIGTERM).exits(143)
	expect.OK(t, lease.Context().Err())

	s.answer("y\n", "unlock", "deploy").exits(0).says("Removed 1 holder")
	expect.OK(t, testserver.Receive(t, next))
	testserver.Receive(t, lease.Context().Done())
	s.expectHeld("deploy-eu", true)
}

func TestUnlockSparesWhatItDidNotShow(t *testing.T) {
	s := newShell(t)
	first := s.hold("job:1")
	s.hold("job:2")
	p, stdin := s.asking("unlock", "--starting", "job:")
	expect.OK(t, first.Release(t.Context()))
	s.hold("job:1")
	s.hold("job:3")
	_, err := io.WriteString(stdin, "y\n")
	expect.OK(t, err)
	p.exits(0).says("Removed 1 holder", "job:1 has changed hands")
	s.expectHeld("job:1", true)
	s.awaitFree("job:2")
	s.expectHeld("job:3", true)
}

func TestAnEvictionSparesTheReadersAndWaitersThatCameAfterTheQuestion(t *testing.T) {
	s := newShell(t)
	for _, verb := range []string{"unlock", "clear"} {
		shown := s.hold(verb, core.Shared())
		p, stdin := s.asking(verb, verb)
		s.hold(verb, core.Shared())
		s.hold(verb, core.Shared())
		s.wait(verb)
		_, err := io.WriteString(stdin, "y\n")
		expect.OK(t, err)
		p.exits(0).says("Removed 1 holder and 0 waiters")
		testserver.Receive(t, shown.Context().Done())
		locktest.AwaitHolders(t, s.locks, verb, 2)
		if info := s.inspect(verb); info.Waiting != 1 {
			t.Errorf("%s left %+v", verb, info)
		}
	}
}

// fullPipe returns a pipe to which nothing can be written until it is read.
func fullPipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	expect.OK(t, err)
	raw, err := w.SyscallConn()
	expect.OK(t, err)
	// The descriptor does not block, so it takes just what fits.
	expect.OK(t, raw.Control(func(fd uintptr) { _, err = syscall.Write(int(fd), make([]byte, 1<<20)) }))
	expect.OK(t, err)
	return r, w
}

func TestAnEvictionWithYesSparesTheSuccessor(t *testing.T) {
	s := newShell(t, "--slowlog-log-slower-than", "0")
	for _, verb := range []string{"unlock", "clear"} {
		first := s.hold(verb)
		// qlock prints its list before it evicts, and a full pipe holds it up there.
		list, pipe := fullPipe(t)
		p := s.command(verb, verb, "--yes")
		p.Stderr = pipe
		p.start()
		expect.OK(t, pipe.Close())
		// Every client, qlock's too, also calls the script in the background. Only
		// the arguments, which the slow log keeps, tell the inspection apart.
		testserver.Eventually(t, "qlock has inspected the lock", func() bool {
			return strings.Contains(s.server.Do(t, "slowlog", "get", "128"), "qlock:l:"+verb+" inspect")
		})

		expect.OK(t, first.Release(t.Context()))
		successor := s.hold(verb)
		_, err := io.Copy(io.Discard, list)
		expect.OK(t, errors.Join(err, list.Close()))
		p.exits(0).says("Removed 0 holders")
		expect.OK(t, successor.Release(t.Context()))
	}
}

func TestUnlockEvictsOneChosenHolder(t *testing.T) {
	s := newShell(t)
	s.hold("pool", core.WithLimit(3))
	chosen := s.hold("pool", core.WithLimit(3))
	s.hold("pool", core.WithLimit(3))
	token := fmt.Sprint("--token=", chosen.Token())
	for _, args := range [][]string{{"--all", token}, {"pool", "--token=0"}, {"pool", "--token="}} {
		s.run(exit.Usage, append([]string{"unlock", "--yes"}, args...)...)
	}
	s.answer("y\n", "unlock", "pool", token).exits(0).says("Removed 1 holder", "evicts 1 holder")
	testserver.Receive(t, chosen.Context().Done())
	locktest.AwaitHolders(t, s.locks, "pool", 2)
	s.run(0, "unlock", "pool", token, "--yes").says("Removed 0 holders", "no holder of pool has the token")
}

func TestAnEvictedHolderThatDoesNotAnswerIsShownAsSuch(t *testing.T) {
	s := newShell(t)
	dead := locktest.Client(t, s.server.Client(t), core.WithLivenessTimeout(time.Hour))
	locktest.Hold(t, dead, "k")
	expect.OK(t, dead.Close())
	s.run(0, "unlock", "k", "--yes").says("Removed 1 holder", "within the liveness timeout")
	s.run(0, "show", "k").says("k is evicted", "within the liveness timeout")
	s.run(0, "unlock", "k", "--yes").says("Removed 0 holders", "evicted already")
}

func TestOneBadKeyIsReportedAndStopsNothingElse(t *testing.T) {
	s := newShell(t)
	s.hold("good")
	s.server.Do(t, "hset", "qlock:l:bad", "another", "program")
	s.server.Do(t, "set", "qlock:l:newer", "2 from a later release")
	s.run(exit.Failure, "sweep").says("Removed 0 holders", `"bad"`).says(`"newer"`)
	s.run(exit.Failure, "clients").says("billing at", `"bad"`)
	s.run(0, "clear", "--all", "--yes").says("Removed 1 holder", "bad is left alone")

	s.run(exit.Failure, "unlock", "bad", "--yes").says("unknown format")
	s.answer("n\n", "clear", "bad").exits(exit.Failure).says("deletes the lock's key", "nothing was changed")
	s.run(0, "clear", "bad", "--yes").says("from 1 lock")
	s.hold("bad")
	s.run(exit.Failure, "clear", "newer", "--yes").says("newer release")
}

func TestClearSparesALockThatReplacedTheDamagedKey(t *testing.T) {
	s := newShell(t)
	s.server.Do(t, "set", "qlock:l:job", "damaged")
	p, stdin := s.asking("clear", "job")
	s.server.Do(t, "del", "qlock:l:job")
	s.hold("job")
	s.wait("job")
	_, err := io.WriteString(stdin, "y\n")
	expect.OK(t, err)
	p.exits(0).says("Removed 0 holders and 0 waiters")
}

func TestEveryLockIsSelectedOnlyByAll(t *testing.T) {
	s := newShell(t)
	s.hold("a")
	for _, verb := range []string{"unlock", "clear"} {
		for _, args := range [][]string{{}, {""}, {"--starting", ""}, {"--prefix", "qlock"}, {"a", "--all"}, {"a", "b"}} {
			s.run(exit.Usage, append([]string{verb, "--yes"}, args...)...)
		}
		s.run(0, verb, "--yes", "--starting", "*").says("Removed 0 holders")
	}
	s.expectHeld("a", true)
	s.run(0, "unlock", "--all", "--yes")
	s.awaitFree("a")
}

func TestClearEmptiesTheLineToo(t *testing.T) {
	s := newShell(t)
	s.hold("account:1")
	s.hold("deploy")
	waiter := s.wait("account:1")
	locktest.Park(t, s.locks, "account:1", "j")
	if got := decode[removed](s.run(0, "clear", "--starting", "account:", "-y", "--json")); got != (removed{1, 1, 2}) {
		t.Fatalf("%+v", got)
	}
	if err := testserver.Receive(t, waiter); !errors.Is(err, core.ErrLost) {
		t.Fatal(err)
	}
	s.expectHeld("deploy", true)
}

func TestSweepRemovesOnlyTheDead(t *testing.T) {
	s := newShell(t)
	// A live holder would sweep the lock itself when it renews.
	patient := locktest.Client(t, s.server.Client(t), core.WithLivenessTimeout(time.Hour))
	locktest.Hold(t, patient, "pool", core.WithLimit(2))
	dying := locktest.Client(t, s.server.Client(t), core.WithLivenessTimeout(2*time.Second))
	locktest.Hold(t, dying, "pool", core.WithLimit(2))
	expect.OK(t, dying.Close())
	testserver.Eventually(t, "the dead holder is swept", func() bool { return decode[removed](s.run(0, "sweep", "--json")).Holders == 1 })
	if info := s.inspect("pool"); info.Holders != 1 || !info.Locked {
		t.Fatalf("%+v", info)
	}
}

func TestEvictRemovesOneClientOrOneHostFromEveryLock(t *testing.T) {
	s := newShell(t)
	other := locktest.Client(t, s.server.Client(t))
	s.hold("a")
	s.hold("b")
	locktest.Hold(t, other, "c")
	who := s.inspect("a").Holder.Client

	s.run(exit.Usage, "evict", "--yes")
	s.run(0, "evict", "--host", "elsewhere", "--yes").says("Removed 0 holders", "no such client")
	s.run(1, "evict", "--client", who.ID).says("nothing was changed")
	s.expectHeld("a", true)
	s.run(0, "evict", "--client", who.ID, "--yes").says("Removed 2 holders and 0 waiters from 2 locks", "billing at")
	s.awaitFree("b")
	s.expectHeld("c", true)
	s.run(0, "evict", "--host", who.Host, "--yes").says("Removed 1 holder")
	s.awaitFree("c")
}
