//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/queuedlock/qlock/internal/report"
)

// The warden is a second qlock process, which is the parent of run's command. It
// outlives the first, so it can kill the command when that one dies or hangs, as
// after SIGKILL or SIGSTOP. And it has no other children, so all that descends from it is the
// command's.
//
// The two talk over a socket, the lifeline. The warden receives an assignment and
// then orders. It sends the id of the command's process group, or 0, and then an
// ending.
const wardenCommand = "__warden"

// assignment says what the warden runs.
type assignment struct {
	Argv        []string
	KillAfter   time.Duration
	Deadline    time.Time // when the command is killed, since its lock is about to pass on
	CallerGroup int       // the first process's group, which lends the command its terminal
}

// order passes a signal on to the command, moves its deadline, or stops it.
type order struct {
	Signal   syscall.Signal
	Deadline time.Time
	Stop     bool
}

// ending says how the command ended.
type ending struct {
	Code        int // as a shell would give it
	Signaled    bool
	HadTerminal bool
	Overdue     bool // it was killed at its deadline
}

func startWarden(env []string) (warden *exec.Cmd, lifeline *os.File, err error) {
	self := "/proc/self/exe" // still there if a deploy replaced the file during the wait
	if _, err := os.Stat(self); err != nil {
		if self, err = os.Executable(); err != nil {
			return nil, nil, err
		}
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	// The warden inherits its end under the same number. ExtraFiles would put it
	// at 3, in place of a file that the caller may have opened for the command.
	defer unix.Close(ends[1])
	unix.CloseOnExec(ends[0])
	lifeline = os.NewFile(uintptr(ends[0]), "lifeline")

	warden = attached(self, wardenCommand, strconv.Itoa(ends[1]))
	warden.Args[0], warden.Env = os.Args[0], env
	warden.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of signals to qlock's group
	if err := warden.Start(); err != nil {
		return nil, nil, errors.Join(err, lifeline.Close())
	}
	return warden, lifeline, nil
}

func addWarden(root *cobra.Command) {
	root.AddCommand(&cobra.Command{
		Use: wardenCommand, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			fd, err := strconv.Atoi(args[0])
			if err != nil {
				return err
			}
			unix.CloseOnExec(fd)
			return serveAsWarden(os.NewFile(uintptr(fd), "lifeline"))
		},
	})
}

func serveAsWarden(lifeline *os.File) error {
	notify(passedOn...) // one that is sent to every process must not end this one first
	orders, reports := gob.NewDecoder(lifeline), gob.NewEncoder(lifeline)
	var job assignment
	if err := orders.Decode(&job); err != nil {
		return fmt.Errorf("read the command: %w", err)
	}

	// A report fails only if the first process has died, which the orders show.
	g, err := startGroup(attached(job.Argv[0], job.Argv[1:]...), job.CallerGroup)
	if err != nil {
		say("%s", report.Message(err.Error()))
		_ = reports.Encode(0)
		_ = reports.Encode(ending{Code: cannotRun(err).code})
		return nil
	}
	_ = reports.Encode(g.id)

	_ = reports.Encode(newWatch(g, job, orders).run())
	return nil
}
