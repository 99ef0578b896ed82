//go:build !unix

package main

import (
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

var passedOn = []os.Signal{os.Interrupt, syscall.SIGTERM}

// program is the command alone, on a system without process groups.
type program struct {
	process *os.Process
	exited  chan struct{} // closed when the command has ended
	exit    error         // valid after that
}

func startProgram(argv, env []string, _ time.Duration, _ time.Time) (*program, error) {
	command := attached(argv[0], argv[1:]...)
	command.Env = env
	if err := command.Start(); err != nil {
		return nil, err
	}
	p := &program{process: command.Process, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = command.Wait()
		p.exit = &exitError{code: command.ProcessState.ExitCode()}
	}()
	return p, nil
}

// signal has nothing to do: the console tells all of its processes.
func (*program) signal(os.Signal) {}

// setDeadline has nothing to do: stop is called before the deadline, and kills at once.
func (*program) setDeadline(time.Time) {}

// stop kills the command at once, for there is no way to ask it.
func (p *program) stop() {
	_ = p.process.Kill()
	<-p.exited
}

func addWarden(*cobra.Command) {}

// raise has nothing to do: here an exit code is all that a caller sees.
func (interruption) raise() {}
