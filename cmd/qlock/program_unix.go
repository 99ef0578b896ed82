//go:build unix

package main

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
)

var passedOn = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}

// program is the command of run, which a warden process runs for this one.
type program struct {
	warden      *exec.Cmd
	lifeline    *os.File
	orders      *gob.Encoder
	interrupted atomic.Bool // SIGINT was passed on

	exited chan struct{} // closed when the command and all that it started have ended
	exit   error         // valid after that
}

// startProgram runs a command that is killed at the deadline, unless that is moved.
func startProgram(argv, env []string, killAfter time.Duration, deadline time.Time) (*program, error) {
	warden, lifeline, err := startWarden(env)
	if err != nil {
		return nil, fmt.Errorf("start the process that watches over the command: %w", err)
	}
	ignoreJobControl()
	p := &program{warden: warden, lifeline: lifeline, orders: gob.NewEncoder(lifeline), exited: make(chan struct{})}
	// An order fails only if the warden has died, which wait reports.
	_ = p.orders.Encode(assignment{Argv: argv, KillAfter: killAfter, Deadline: deadline, CallerGroup: ownGroup()})
	go func() {
		defer close(p.exited)
		p.exit = p.wait()
	}()
	return p, nil
}

func (p *program) wait() error {
	var (
		group   int
		end     ending
		reports = gob.NewDecoder(p.lifeline)
	)
	err := reports.Decode(&group)
	if err == nil {
		err = reports.Decode(&end)
	}
	if err != nil && group > 1 { // 0 and 1 would mean other processes
		_ = unix.Kill(-group, unix.SIGKILL)
		moveTerminal(group, ownGroup())
	}
	died := p.warden.Wait()
	if err != nil {
		return errors.Join(errors.New("the process that watched over the command has died"), died)
	}

	if end.Overdue {
		return leaseEnded(errors.New("it was not renewed in time"))
	}
	exit := &exitError{code: end.Code}
	switch {
	case end.Code != exitSignal+int(unix.SIGINT):
	case p.interrupted.Load():
		exit.interruption = interruptSelf
	case end.Signaled && end.HadTerminal:
		exit.interruption = interruptGroup
	}
	return exit
}

func (p *program) signal(sig os.Signal) {
	number, _ := sig.(syscall.Signal)
	if number == unix.SIGINT {
		p.interrupted.Store(true)
	}
	_ = p.orders.Encode(order{Signal: number})
}

func (p *program) setDeadline(deadline time.Time) { _ = p.orders.Encode(order{Deadline: deadline}) }

// stop returns once nothing of the command is left.
func (p *program) stop() {
	_ = p.orders.Encode(order{Stop: true})
	<-p.exited
	_ = p.lifeline.Close()
}
