//go:build unix

package proc

import (
	"context"
	"encoding/gob"
	"errors"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
)

// lingerNotice is how long the command's processes may outlive it before the person is told
// why qlock does not return. They may be a daemon.
const lingerNotice = time.Second

var (
	endingSignals = []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}
	errOverdue    = errors.New("the command's deadline has passed")
)

// groupWatch is the supervisor's time with a running command.
type groupWatch struct {
	group     *group
	killAfter time.Duration
	// kill ends when the command must die at once, and stop also when it is to be stopped.
	kill, stop context.Context
	// asked has the first signal that asked the command to end.
	asked chan syscall.Signal
}

// newWatch carries out the orders until the first process hangs up.
func newWatch(g *group, job assignment, orders *gob.Decoder) *groupWatch {
	w := &groupWatch{group: g, killAfter: job.KillAfter, asked: make(chan syscall.Signal, 1)}
	var kill, stop context.CancelCauseFunc
	w.kill, kill = context.WithCancelCause(context.Background())
	w.stop, stop = context.WithCancelCause(w.kill)
	deadline := time.AfterFunc(time.Until(job.Deadline), func() { kill(errOverdue) })
	go func() {
		defer kill(nil)
		for {
			var next order
			switch err := orders.Decode(&next); {
			case err != nil:
				return
			case next.Stop:
				stop(nil)
			case !next.Deadline.IsZero():
				deadline.Reset(time.Until(next.Deadline))
			default:
				w.passOn(next.Signal)
			}
		}
	}()
	return w
}

func (w *groupWatch) passOn(sig syscall.Signal) {
	if slices.Contains(endingSignals, sig) && len(w.asked) == 0 {
		w.asked <- sig
	}
	w.group.signal(sig)
}

// run returns once nothing of the command is left.
func (w *groupWatch) run() ending {
	g := w.group
	select {
	case <-g.Exited:
	case <-w.stop.Done():
		g.stop(w.killAfter, w.kill.Done())
		return w.ending()
	}
	sig, cutShort := w.awaitDescendants()
	g.stop(w.killAfter, w.kill.Done())
	end := w.ending()
	if cutShort {
		exit.Say("processes that the command had started were stopped, so their work may be incomplete")
		if end.Code == 0 {
			end.Code = exit.Signal + int(sig)
		}
	}
	return end
}

func (w *groupWatch) ending() ending {
	end := w.group.ending
	end.Overdue = errors.Is(context.Cause(w.stop), errOverdue)
	return end
}

// awaitDescendants lets what the command has started go on with its work, as the far end of a
// pipe does. It reports whether any of that was, or is to be, cut short, and by which signal.
func (w *groupWatch) awaitDescendants() (_ syscall.Signal, cutShort bool) {
	g := w.group
	if g.ending.Signaled {
		// The signal may have reached the others too, which then take a moment to end.
		return unix.SIGTERM, !g.awaitEnd(5*pollInterval, w.stop.Done())
	}
	select {
	case sig := <-w.asked: // the command has caught it, and the others have as long to end as they would have later
		return sig, !g.awaitEnd(w.killAfter, w.stop.Done())
	default:
	}
	notice := time.AfterFunc(lingerNotice, func() {
		exit.Say("the command has ended, but processes that it started still run, and the lock is held until they end")
	})
	defer notice.Stop()
	for {
		ended := g.awaitEnd(pollInterval, w.stop.Done())
		switch {
		case len(w.asked) > 0:
			return <-w.asked, true
		case ended, w.stop.Err() != nil:
			return unix.SIGTERM, !ended
		}
	}
}
