// Package proc runs the command of "qlock run", and makes sure that nothing of it outlasts its lock.
package proc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
)

// attached returns a command that has this process's input and output.
func attached(name string, args ...string) *exec.Cmd {
	command := exec.Command(name, args...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return command
}

// CannotRun returns the exit for a command that could not be started.
func CannotRun(err error) *exit.Error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exit.Error{Code: exit.NotFound, Err: err}
	}
	return &exit.Error{Code: exit.CannotRun, Err: err}
}

// LeaseEnded returns the exit for a command that was stopped because of cause.
func LeaseEnded(cause error) *exit.Error {
	return &exit.Error{Code: exit.LeaseEnded, Err: fmt.Errorf("the lease ended before the command did: %w", cause)}
}
