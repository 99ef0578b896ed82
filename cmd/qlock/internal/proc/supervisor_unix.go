//go:build unix

package proc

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

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/internal/report"
)

// The supervisor is a second qlock process, which is the parent of run's command. It
// outlives the first, so it can kill the command when that one dies or hangs, as
// after SIGKILL or SIGSTOP. And it has no other children, so all that descends from it is the
// command's.
//
// The two talk over a socket. The supervisor receives an assignment and
// then orders. It sends the id of the command's process group, or 0, and then an
// ending.
const supervisorCommand = "__supervisor"

// assignment says what the supervisor runs.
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

func startSupervisor(env []string) (supervisor *exec.Cmd, socket *os.File, err error) {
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
	// The supervisor inherits its end under the same number. ExtraFiles would put it
	// at 3, in place of a file that the caller may have opened for the command.
	defer unix.Close(ends[1])
	unix.CloseOnExec(ends[0])
	socket = os.NewFile(uintptr(ends[0]), "socket")

	supervisor = attached(self, supervisorCommand, strconv.Itoa(ends[1]))
	supervisor.Args[0], supervisor.Env = os.Args[0], env
	supervisor.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of signals to qlock's group
	if err := supervisor.Start(); err != nil {
		return nil, nil, errors.Join(err, socket.Close())
	}
	return supervisor, socket, nil
}

// AddSupervisor adds the hidden command of the second process, where there is one.
func AddSupervisor(root *cobra.Command) {
	root.AddCommand(&cobra.Command{
		Use: supervisorCommand, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			fd, err := strconv.Atoi(args[0])
			if err != nil {
				return err
			}
			unix.CloseOnExec(fd)
			return serveAsSupervisor(os.NewFile(uintptr(fd), "socket"))
		},
	})
}

func serveAsSupervisor(socket *os.File) error {
	exit.Notify(PassedOn...) // one that is sent to every process must not end this one first
	orders, reports := gob.NewDecoder(socket), gob.NewEncoder(socket)
	var job assignment
	if err := orders.Decode(&job); err != nil {
		return fmt.Errorf("read the command: %w", err)
	}

	// A report fails only if the first process has died, which the orders show.
	g, err := startGroup(attached(job.Argv[0], job.Argv[1:]...), job.CallerGroup)
	if err != nil {
		exit.Say("%s", report.Message(err.Error()))
		_ = reports.Encode(0)
		_ = reports.Encode(ending{Code: CannotRun(err).Code})
		return nil
	}
	_ = reports.Encode(g.id)

	_ = reports.Encode(newWatch(g, job, orders).run())
	return nil
}
