//go:build !unix

package proc

import (
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
)

// PassedOn are the signals that the command is to get.
var PassedOn = []os.Signal{os.Interrupt, syscall.SIGTERM}

// Program is the command alone, on a system without process groups.
type Program struct {
	process *os.Process
	Exited  chan struct{} // closed when the command has ended
	Err     error         // valid after that
}

// Start runs a command.
func Start(argv, env []string, _ time.Duration, _ time.Time) (*Program, error) {
	command := attached(argv[0], argv[1:]...)
	command.Env = env
	if err := command.Start(); err != nil {
		return nil, err
	}
	p := &Program{process: command.Process, Exited: make(chan struct{})}
	go func() {
		defer close(p.Exited)
		_ = command.Wait()
		p.Err = &exit.Error{Code: command.ProcessState.ExitCode()}
	}()
	return p, nil
}

// Signal has nothing to do: the console tells all of its processes.
func (*Program) Signal(os.Signal) {}

// SetDeadline has nothing to do: stop is called before the deadline, and kills at once.
func (*Program) SetDeadline(time.Time) {}

// Stop kills the command at once, for there is no way to ask it.
func (p *Program) Stop() {
	_ = p.process.Kill()
	<-p.Exited
}

// AddSupervisor adds the hidden command of the second process, where there is one.
func AddSupervisor(*cobra.Command) {}
