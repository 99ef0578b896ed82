package faults

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// A worker that stands still for longer than stall counts as paused, whether by
// SIGSTOP or for want of a CPU.
const beat, stall = 3 * time.Millisecond, 15 * time.Millisecond

// pulse notices when its process is paused. A paused process cannot run the
// timers that end its leases, so what it sees just afterwards proves nothing.
type pulse struct {
	mu            sync.Mutex
	last, resumed instant
	paused        time.Duration
}

func (p *pulse) run(ctx context.Context) {
	for ctx.Err() == nil {
		// A timer's goroutine goes ahead of the others. By yielding, the pulse counts
		// a pause as over only when the timers that fell due in it have had their turn.
		runtime.Gosched()
		p.mu.Lock()
		at := now()
		if gap := at.sub(p.last); gap > stall {
			p.resumed, p.paused = at, p.paused+gap
		}
		p.last = at
		p.mu.Unlock()
		time.Sleep(beat)
	}
}

func (p *pulse) steady(at instant) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return at.sub(p.last) <= stall && at.sub(p.resumed) > stall
}

// running reads a clock that stands still during pauses.
func (p *pulse) running() instant {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last.add(-p.paused)
}
