//go:build unix

package proc

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/internal/background"
)

const (
	// pollInterval paces the waits for what has no notification: a process group
	// that empties, and a terminal that comes to the foreground.
	pollInterval = 20 * time.Millisecond
	// killTimeout bounds the wait for processes that SIGKILL does not remove, such
	// as another user's.
	killTimeout = 2 * time.Second
)

// group is the supervisor's command, in a process group of its own, with all that
// it starts.
type group struct {
	id, caller int
	Exited     chan struct{} // closed when the command itself has ended
	ending     ending        // valid after that
	childless  atomic.Bool   // the supervisor has no child left
}

func startGroup(command *exec.Cmd, callerGroup int) (*group, error) {
	adoptOrphans()
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := command.Start(); err != nil {
		return nil, err
	}
	ignoreJobControl()
	g := &group{id: command.Process.Pid, caller: callerGroup, Exited: make(chan struct{})}
	go g.reap()
	return g, nil
}

// ignoreJobControl keeps this process going under a running command: suspended,
// or dead of a closed stderr, it would neither renew the lease nor act on its
// end. Call it after starting a child, which would inherit the setting.
func ignoreJobControl() { signal.Ignore(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGPIPE) }

// reap collects the command and the adopted orphans. It also hears of stops, as
// [exec.Cmd.Wait] does not.
func (g *group) reap() {
	markExited := sync.OnceFunc(func() {
		g.ending.HadTerminal = moveTerminal(g.id, g.caller)
		close(g.Exited)
	})
	g.ending.Code = exit.Failure
	for running := true; ; {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			g.childless.Store(true)
			markExited()
			return
		case pid != g.id || !running:
		case status.Stopped():
			g.resume(status.StopSignal())
		default:
			running = false
			g.ending = ending{Code: status.ExitStatus(), Signaled: status.Signaled()}
			if status.Signaled() {
				g.ending.Code = exit.Signal + int(status.Signal())
			}
			markExited()
		}
	}
}

// resume continues a command that the terminal stopped. The command gets the
// terminal only once it has reached for it, so that until then Ctrl-C reaches a
// calling script too, and a pager further down the pipe keeps working.
func (g *group) resume(cause syscall.Signal) {
	switch cause {
	case unix.SIGTTIN, unix.SIGTTOU:
		if !moveTerminal(g.caller, g.id) {
			time.Sleep(10 * pollInterval) // qlock is in the background too: let it ask again
		}
	case unix.SIGTSTP:
		exit.Say("a command that holds a lock cannot be suspended")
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

func (g *group) signal(sig syscall.Signal) { _ = unix.Kill(-g.id, sig) }

// signalAll also reaches the descendants that have left the group.
func (g *group) signalAll(signals ...syscall.Signal) {
	for _, target := range append(descendantsOutside(g.id), -g.id) {
		for _, sig := range signals {
			_ = unix.Kill(target, sig)
		}
	}
}

func (g *group) alive() bool { return !g.childless.Load() || unix.Kill(-g.id, 0) == nil }

// awaitEnd reports whether all of the command ends within d, and before hurry is closed.
func (g *group) awaitEnd(d time.Duration, hurry <-chan struct{}) bool {
	// Most commands leave nothing behind, so the first looks come soon.
	backoff, start := background.Backoff{Min: time.Millisecond, Max: pollInterval, Growth: 1}, time.Now()
	for deadline := start.Add(d); g.alive() && time.Now().Before(deadline); {
		select {
		case <-hurry:
			deadline = time.Now()
		case <-time.After(backoff.Pause(start)):
		}
	}
	return !g.alive()
}

// stop ends what is left of the command, by force after killAfter or once hurry
// is closed.
func (g *group) stop(killAfter time.Duration, hurry <-chan struct{}) {
	if g.alive() {
		g.signalAll(unix.SIGTERM, unix.SIGCONT)
	}
	g.awaitEnd(killAfter, hurry)
	// A process can fork between the scan and the signal, so this is repeated.
	for deadline := time.Now().Add(killTimeout); g.alive(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			exit.Say("some of the command's processes could not be stopped")
			break
		}
		g.signalAll(unix.SIGKILL)
	}
	<-g.Exited
}
