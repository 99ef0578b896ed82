package dedupe

import (
	"context"
	"fmt"
	"time"
)

// workerLife is how long a worker stays for further commands.
const workerLife = time.Second

// runner runs commands off their callers' goroutines, because go-redis does not
// interrupt a read when its context ends. It reuses its goroutines: growing a new
// one's stack to what go-redis needs would be much of the cost of a hit.
type runner struct {
	idle   chan task // unbuffered, so a send succeeds only if a worker is free
	closed <-chan struct{}
}

type task struct {
	ctx     context.Context // for its values only, since callers share commands
	timeout time.Duration
	cmd     command
	finish  func(reply)
}

// start begins t, and never blocks. t.finish is called once: with the reply, or
// with an error at the timeout, which the command itself can outlive.
func (r runner) start(t task) {
	select {
	case r.idle <- t:
	default:
		go r.work(t)
	}
}

func (r runner) work(t task) {
	retire := time.After(workerLife)
	for {
		t.run()
		select {
		case t = <-r.idle:
		case <-retire:
			return
		case <-r.closed:
			return
		}
	}
}

func (t task) run() {
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.ctx))
	defer cancel()
	timer := time.AfterFunc(t.timeout, func() {
		cancel()
		t.finish(reply{err: fmt.Errorf("no answer from Redis in %v", t.timeout)})
	})
	raw, err := t.cmd(ctx)
	if timer.Stop() {
		t.finish(reply{raw, err})
	}
}
