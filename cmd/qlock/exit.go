package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

// The codes from 64 on are in the range of sysexits.h, and those from 126 on are
// the shell's, so they rarely clash with the codes of a command under run.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLeaseEnded  = 76
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128
)

// exitError asks for an exit code. If err is nil, nothing is printed.
type exitError struct {
	code         int
	err          error
	interruption interruption
}

// interruption says who must still get a SIGINT. A shell that gets Ctrl-C goes
// on with its script unless its child dies of that signal: exit code 130 is not
// enough.
type interruption int

const (
	notInterrupted interruption = iota
	// interruptSelf follows a SIGINT that this process caught.
	interruptSelf
	// interruptGroup follows one that only the command got, because it had been
	// lent the terminal. The calling shell is in this process's group.
	interruptGroup
)

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

func usage(format string, args ...any) error {
	return &exitError{code: exitUsage, err: fmt.Errorf(format, args...)}
}

// orInterruption replaces an error that a signal caused with that signal's exit.
func orInterruption(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

// credentials matches what may be secret in a URL that was typed in the wrong
// place, and that cobra therefore quotes.
var credentials = regexp.MustCompile(`(?s)(\w+://.*|\S*:\S*)@|password=.*`)

// fail prints err, and returns its exit code. After Ctrl-C it does not return.
func (a *app) fail(err error) int {
	exit, chosen := errors.AsType[*exitError](err)
	if chosen && exit.err == nil {
		exit.interruption.raise()
		return exit.code
	}
	if !a.started {
		words := strings.Fields(credentials.ReplaceAllString(err.Error(), "***"))
		say("%s (see qlock help)", a.explain(strings.Join(words, " ")))
		return exitUsage
	}
	say("%s", a.explain(err.Error()))
	switch {
	case chosen:
		return exit.code
	case errors.Is(err, core.ErrInvalid):
		return exitUsage
	case errors.Is(err, core.ErrBusy):
		return exitBusy
	case report.IsUnusable(err):
		return exitUnavailable
	case errors.Is(err, core.ErrLost), errors.Is(err, core.ErrExpired):
		return exitLeaseEnded
	default:
		return exitFailure
	}
}

// explain makes the text of an error fit for the terminal.
func (a *app) explain(message string) string {
	// Newlines separate joined errors.
	return report.Message(strings.NewReplacer("qlock: ", "", "\n", "; ").Replace(a.redact(message)))
}
