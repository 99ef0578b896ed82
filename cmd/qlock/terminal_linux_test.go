package main

import (
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// onTerminal runs a shell script on a new terminal, with the command as $0, and
// returns the keyboard.
func (s *shell) onTerminal(script string) (*process, io.Writer) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	expect.OK(s.T, err)
	keyboard := os.NewFile(uintptr(fd), "terminal")
	s.Cleanup(func() { _ = keyboard.Close() })
	expect.OK(s.T, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	expect.OK(s.T, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	expect.OK(s.T, err)
	defer tty.Close()

	p := s.command()
	p.Path, p.Args = "/bin/bash", []string{"bash", "-c", script, binary}
	p.Stdin, p.Stdout, p.Stderr, p.SysProcAttr.Setctty = tty, tty, tty, true
	go func() { _, _ = io.Copy(&p.stdout, keyboard) }()
	return p.start(), keyboard
}

func TestACommandReadsTheTerminalAndGivesItBack(t *testing.T) {
	s := newShell(t)
	p, keyboard := s.onTerminal(`"$0" run job -- sh -c 'read a; echo "got $a"; read a; echo "got $a"'; read b; echo "then $b"`)
	fmt.Fprintln(keyboard, "one")
	p.await("got one")
	fmt.Fprint(keyboard, "\x1a") // Ctrl-Z
	p.await("cannot be suspended")
	fmt.Fprintln(keyboard, "two")
	p.await("got two")
	fmt.Fprintln(keyboard, "three")
	p.await("then three").exits(0)
}

func TestCtrlCEndsTheCommandAndFreesTheLock(t *testing.T) {
	s := newShell(t)
	p, keyboard := s.onTerminal(`exec "$0" run job -- sh -c 'read a; echo ready; read a'`)
	fmt.Fprintln(keyboard)
	p.await("ready")
	fmt.Fprint(keyboard, "\x03")
	p.exits(-1)
	s.expectHeld("job", false)
}

func TestCtrlCEndsTheCallingScript(t *testing.T) {
	for name, command := range map[string]string{
		"while the command runs":     `echo ready; exec sleep 100`,
		"while it has the terminal":  `read a; echo ready; read a`,
		"when it cleans up and ends": `trap "exit 130" INT; echo ready; while :; do sleep 0.05; done`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			p, keyboard := s.onTerminal(`"$0" run job -- sh -c '` + command + `'; exit 7`)
			fmt.Fprintln(keyboard)
			p.await("ready")
			fmt.Fprint(keyboard, "\x03")
			p.exits(-1)
			s.expectHeld("job", false)
		})
	}
	t.Run("while qlock waits", func(t *testing.T) {
		s := newShell(t)
		s.hold("job")
		p, keyboard := s.onTerminal(`"$0" run job -- true; exit 7`)
		testserver.Eventually(t, "qlock is in line", func() bool { return s.inspect("job").Waiting == 1 })
		fmt.Fprint(keyboard, "\x03")
		p.exits(-1)
	})
}

func TestWatchRedrawsOnATerminal(t *testing.T) {
	p, _ := newShell(t).onTerminal(`exec "$0" watch`)
	p.await("No locks").says(clearScreen)
}
