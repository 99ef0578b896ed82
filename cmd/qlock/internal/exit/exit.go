// Package exit says how the qlock command ends: its codes, its remarks, and the signals that end it.
package exit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// The codes from 64 on are in the range of sysexits.h, and those from 126 on are
// the shell's, so they rarely clash with the codes of a command under run.
const (
	Failure     = 1
	Usage       = 64
	Unavailable = 69
	Busy        = 75
	LeaseEnded  = 76
	CannotRun   = 126
	NotFound    = 127
	Signal      = 128
)

// Error asks for an exit code. If Err is nil, nothing is printed.
type Error struct {
	Code         int
	Err          error
	Interruption Interruption
}

// Interruption says who must still get a SIGINT. A shell that gets Ctrl-C goes
// on with its script unless its child dies of that signal: exit code 130 is not
// enough.
type Interruption int

const (
	notInterrupted Interruption = iota
	// InterruptSelf follows a SIGINT that this process caught.
	InterruptSelf
	// InterruptGroup follows one that only the command got, because it had been
	// lent the terminal. The calling shell is in this process's group.
	InterruptGroup
)

func (e *Error) Error() string { return fmt.Sprint(e.Err) }

// Usagef returns the error for wrong arguments.
func Usagef(format string, args ...any) error {
	return &Error{Code: Usage, Err: fmt.Errorf(format, args...)}
}

// OrInterruption replaces an error that a signal caused with that signal's exit.
func OrInterruption(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

// Say writes a remark for the person, apart from the command's output.
func Say(format string, args ...any) { fmt.Fprintf(os.Stderr, "qlock: "+format+"\n", args...) }

// Notify catches signals, except those that the parent had us ignore, as nohup does.
func Notify(signals ...os.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, len(signals))
	for _, sig := range signals {
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
	return caught
}

// UntilSignal returns a context that the first of signals cancels, with that
// signal's exit as the cause. Once stop has returned, no more are read.
func UntilSignal(ctx context.Context, signals <-chan os.Signal) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	var reader sync.WaitGroup
	reader.Go(func() {
		select {
		case sig := <-signals:
			number, _ := sig.(syscall.Signal)
			ended := &Error{Code: Signal + int(number)}
			if sig == os.Interrupt {
				ended.Interruption = InterruptSelf
			}
			cancel(ended)
		case <-stopped:
		}
	})
	return ctx, func() { close(stopped); reader.Wait() }
}
