// Package background accounts for work that outlives the call which began it, so
// that closing a client can end that work or wait for it.
package background

import (
	"math"
	"sync"
	"time"
)

// Group counts work under way, and holds the timers of work to come. Unlike a
// WaitGroup it may grow while someone waits. The zero Group is ready to use.
type Group struct {
	mu      sync.Mutex
	count   int
	idle    chan struct{} // made by Wait, closed at zero
	timers  map[*time.Timer]struct{}
	stopped bool
}

// Begin counts work that has no goroutine of its own, until End is called.
func (g *Group) Begin() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.count++
}

// End undoes one Begin.
func (g *Group) End() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.count--
	if g.count == 0 && g.idle != nil {
		close(g.idle)
		g.idle = nil
	}
}

// Go runs f on a goroutine of its own.
func (g *Group) Go(f func()) {
	g.Begin()
	go func() {
		defer g.End()
		f()
	}()
}

// After runs f after d, unless cancel or [Group.Stop] comes first.
func (g *Group) After(d time.Duration, f func()) (cancel func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.stopped {
		return func() {}
	}
	var timer *time.Timer
	// take removes the timer, and reports whether it was still there. It counts f as
	// under way in the same step, so that Stop either prevents f or Wait sees it.
	take := func(run bool) bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		_, pending := g.timers[timer]
		delete(g.timers, timer)
		timer.Stop()
		if pending && run {
			g.count++
		}
		return pending
	}
	timer = time.AfterFunc(d, func() {
		if take(true) {
			defer g.End()
			f()
		}
	})
	if g.timers == nil {
		g.timers = map[*time.Timer]struct{}{}
	}
	g.timers[timer] = struct{}{}
	return func() { take(false) }
}

// Stop cancels all that After has planned, or will.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for timer := range g.timers {
		timer.Stop()
	}
	g.timers, g.stopped = nil, true
}

// Wait returns once no work is under way, or when there is no less of it after a
// further timeout.
func (g *Group) Wait(timeout time.Duration) {
	for before := math.MaxInt; ; {
		g.mu.Lock()
		if g.count > 0 && g.idle == nil {
			g.idle = make(chan struct{})
		}
		idle, count := g.idle, g.count
		g.mu.Unlock()
		if idle == nil || count >= before {
			return
		}
		select {
		case <-idle:
			return
		case <-time.After(timeout):
			before = count
		}
	}
}
