//go:build unix

package proc

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
)

// PassedOn are the signals that the command is to get.
var PassedOn = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}

// Program is the command of run, which a supervisor process runs for this one.
type Program struct {
	supervisor  *exec.Cmd
	socket      *os.File
	orders      *gob.Encoder
	interrupted atomic.Bool // SIGINT was passed on

	Exited chan struct{} // closed when the command and all that it started have ended
	Err    error         // valid after that
}

// Start runs a command that is killed at the deadline, unless that is moved.
func Start(argv, env []string, killAfter time.Duration, deadline time.Time) (*Program, error) {
	supervisor, socket, err := startSupervisor(env)
	if err != nil {
		return nil, fmt.Errorf("start the process that watches over the command: %w", err)
	}
	ignoreJobControl()
	p := &Program{supervisor: supervisor, socket: socket, orders: gob.NewEncoder(socket), Exited: make(chan struct{})}
	// An order fails only if the supervisor has died, which wait reports.
	_ = p.orders.Encode(assignment{Argv: argv, KillAfter: killAfter, Deadline: deadline, CallerGroup: ownGroup()})
	go func() {
		defer close(p.Exited)
		p.Err = p.wait()
	}()
	return p, nil
}

func (p *Program) wait() error {
	var (
		group   int
		end     ending
		reports = gob.NewDecoder(p.socket)
	)
	err := reports.Decode(&group)
	if err == nil {
		err = reports.Decode(&end)
	}
	if err != nil && group > 1 { // 0 and 1 would mean other processes
		_ = unix.Kill(-group, unix.SIGKILL)
		moveTerminal(group, ownGroup())
	}
	died := p.supervisor.Wait()
	if err != nil {
		return errors.Join(errors.New("the process that watched over the command has died"), died)
	}

	if end.Overdue {
		return LeaseEnded(errors.New("it was not renewed in time"))
	}
	ended := &exit.Error{Code: end.Code}
	switch {
	case end.Code != exit.Signal+int(unix.SIGINT):
	case p.interrupted.Load():
		ended.Interruption = exit.InterruptSelf
	case end.Signaled && end.HadTerminal:
		ended.Interruption = exit.InterruptGroup
	}
	return ended
}

// Signal passes sig on to the command.
func (p *Program) Signal(sig os.Signal) {
	number, _ := sig.(syscall.Signal)
	if number == unix.SIGINT {
		p.interrupted.Store(true)
	}
	_ = p.orders.Encode(order{Signal: number})
}

// SetDeadline moves the time at which the command is killed.
func (p *Program) SetDeadline(deadline time.Time) { _ = p.orders.Encode(order{Deadline: deadline}) }

// Stop returns once nothing of the command is left.
func (p *Program) Stop() {
	_ = p.orders.Encode(order{Stop: true})
	<-p.Exited
	_ = p.socket.Close()
}
