//go:build !unix

package main

import (
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

var passedOn = []os.Signal{os.Interrupt, syscall.SIGTERM}

// group is the command alone, on a system without process groups.
type group struct {
	process *os.Process
	exited  chan struct{} // closed when the command has ended
	code    int           // valid after that
}

func startGroup(command *exec.Cmd) (*group, error) {
	if err := command.Start(); err != nil {
		return nil, err
	}
	g := &group{process: command.Process, exited: make(chan struct{})}
	go func() {
		defer close(g.exited)
		_ = command.Wait()
		g.code = command.ProcessState.ExitCode()
	}()
	return g, nil
}

// signal has nothing to do: the console tells all of its processes.
func (*group) signal(os.Signal) {}

// stop kills the command at once, for there is no way to ask it.
func (g *group) stop(time.Duration) {
	_ = g.process.Kill()
	<-g.exited
}

func addWarden(*cobra.Command) {}
