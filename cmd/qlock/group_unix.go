//go:build unix

package main

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval paces the waits for what has no notification: a process group
// that empties, and a terminal that comes to the foreground.
const pollInterval = 20 * time.Millisecond

var passedOn = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}

// group is a command in a process group of its own, with all that it starts.
type group struct {
	id     int
	warden *warden
	exited chan struct{} // closed when the command itself has ended
	code   int           // valid after that
}

func startGroup(command *exec.Cmd) (*group, error) {
	warden, err := startWarden()
	if err != nil {
		return nil, err
	}
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := command.Start(); err != nil {
		warden.dismiss()
		return nil, err
	}
	g := &group{id: command.Process.Pid, warden: warden, exited: make(chan struct{})}
	warden.guard(g.id)
	// Suspended, or dead of a closed stderr, qlock would stop renewing under a
	// running command. This comes after the start, or the command would inherit it.
	signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE)
	go g.wait()
	return g, nil
}

// wait reaps the command. It also hears of stops, as [exec.Cmd.Wait] does not.
func (g *group) wait() {
	defer close(g.exited)
	defer moveTerminal(g.id, ownGroup())
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(g.id, &status, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			g.code = exitFailure
			return
		case status.Stopped():
			g.resume(status.StopSignal())
		case status.Signaled():
			g.code = exitSignal + int(status.Signal())
			return
		default:
			g.code = status.ExitStatus()
			return
		}
	}
}

// resume continues a command that the terminal stopped. The command gets the
// terminal only once it has reached for it, so that until then Ctrl-C reaches a
// calling script too, and a pager further down the pipe keeps working.
func (g *group) resume(cause syscall.Signal) {
	switch cause {
	case unix.SIGTTIN, unix.SIGTTOU:
		if !moveTerminal(ownGroup(), g.id) {
			time.Sleep(10 * pollInterval) // qlock is in the background too: let it ask again
		}
	case unix.SIGTSTP:
		say("a command that holds a lock cannot be suspended")
	default:
		return // whoever sent SIGSTOP sends SIGCONT
	}
	g.signal(unix.SIGCONT)
}

func ownGroup() int {
	id, _ := unix.Getpgid(0)
	return id
}

// moveTerminal hands the controlling terminal from one process group to another,
// and reports whether it did.
func moveTerminal(from, to int) bool {
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer tty.Close()
	fd := int(tty.Fd())
	owner, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && owner == from && unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, to) == nil
}

func (g *group) signal(sig os.Signal) {
	number, _ := sig.(syscall.Signal)
	_ = unix.Kill(-g.id, number)
}

func (g *group) alive() bool { return unix.Kill(-g.id, 0) == nil }

// stop ends what is left of the group, by force once patience has passed.
func (g *group) stop(patience time.Duration) {
	g.signal(unix.SIGTERM)
	g.signal(unix.SIGCONT)
	for deadline := time.Now().Add(patience); g.alive(); time.Sleep(pollInterval) {
		if !time.Now().Before(deadline) {
			g.signal(unix.SIGKILL)
			break
		}
	}
	<-g.exited
	g.warden.dismiss()
}
