package faults

import (
	"encoding/json"
	"errors"
	"os/exec"
	"sync"
	"syscall"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// orderChild is the test's side of a producer or a worker.
type orderChild struct {
	*testserver.Child
	serial int
	ended  chan struct{} // closed once its last event is in the history
}

func (c *orderChild) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// start returns once the child is at work, or has ended.
func (r *orderRun) start(producer bool) *orderChild {
	r.setup.Serial++
	r.setup.Producer = producer
	text, err := json.Marshal(r.setup)
	expect.OK(r.t, err)
	c := &orderChild{Child: testserver.StartChild(r.t, "order", string(text)), serial: r.setup.Serial, ended: make(chan struct{})}
	working := make(chan struct{})
	go func() {
		ended := func() {}
		heard := sync.OnceFunc(func() {
			if !producer {
				ended = r.history.workerBegan()
			}
			close(working)
		})
		defer close(c.ended)
		readReports(c.Child, func(rep report) {
			heard()
			r.history.record(*rep.Order)
		})
		heard()
		ended()
	}()
	testserver.Receive(r.t, working)
	return c
}

// reap waits for a child. One that finds a data race or a leaked goroutine exits
// with an error.
func (r *orderRun) reap(c *orderChild) {
	testserver.Receive(r.t, c.ended)
	err := c.Wait(r.t)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL {
		r.kills++
	} else if err != nil {
		r.t.Fatalf("process %d: %v", c.serial, err)
	}
}

// revive replaces the children that have died.
func (r *orderRun) revive() {
	for i, c := range r.workers {
		if c.hasEnded() {
			r.reap(c)
			r.workers[i] = r.start(false)
		}
	}
	for i, c := range r.producers {
		if c.hasEnded() {
			r.reap(c)
			r.producers[i] = r.start(true)
		}
	}
}

func (r *orderRun) stop(children []*orderChild) {
	for _, c := range children {
		c.Signal(syscall.SIGTERM)
	}
	for _, c := range children {
		r.reap(c)
	}
}
