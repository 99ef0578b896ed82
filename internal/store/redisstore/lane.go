package redisstore

import (
	"fmt"
	"sync"
	"time"

	"github.com/queuedlock/qlock/internal/store"
)

const (
	// maxBatch keeps one script call to a few milliseconds.
	maxBatch = 128
	// workerLinger spares a steady caller the cost of a new goroutine per call.
	workerLinger = time.Second
)

// lane sends calls in batches. A call leaves at once if a worker is free, and
// otherwise with all that gathered while the workers were busy.
type lane struct {
	node  *node
	width int // workers, and so connections, at most
	// A worker whose batch is unanswered after patience is replaced, and with
	// failStalled the batch's calls fail.
	patience    time.Duration
	failStalled bool

	mu      sync.Mutex
	queue   []*call
	workers int
	moved   time.Time // when a worker last finished a batch
	idle    []chan struct{}
	// summoned says that a worker is already on its way to the queue.
	summoned bool
}

func (l *lane) push(c *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, c)
	l.summon()
}

// summon sends a worker to the queue if one is needed and there is room for it.
func (l *lane) summon() {
	if l.summoned || len(l.queue) == 0 {
		return
	}
	if last := len(l.idle) - 1; last >= 0 {
		l.idle[last] <- struct{}{}
		l.idle, l.summoned = l.idle[:last], true
	} else if l.workers < l.width {
		l.workers++
		l.summoned = true
		go l.work()
	}
}

// work sends batches until it has been idle for a while, or was replaced.
func (l *lane) work() {
	wake := make(chan struct{}, 1)
	linger := time.NewTimer(workerLinger)
	defer linger.Stop()
	for summoned := true; ; {
		batch := l.take(summoned, wake)
		if summoned = batch == nil; summoned {
			if !l.rest(wake, linger) {
				return
			}
			continue
		}
		watchdog := time.AfterFunc(l.patience, func() { l.replace(batch) })
		l.node.send(batch)
		if !watchdog.Stop() {
			return
		}
	}
}

// take returns the next batch, or else lists the worker as idle.
func (l *lane) take(summoned bool, wake chan struct{}) []*call {
	l.mu.Lock()
	defer l.mu.Unlock()
	if summoned {
		l.summoned = false
	} else {
		l.moved = time.Now()
	}
	// Calls that nobody waits for take no room, so an outage leaves no backlog.
	n := 0
	for live := 0; n < len(l.queue) && live < maxBatch; n++ {
		if l.queue[n].ctx.Err() == nil {
			live++
		}
	}
	if n == 0 {
		l.idle = append(l.idle, wake)
		return nil
	}
	batch := l.queue[:n:n]
	if l.queue = l.queue[n:]; len(l.queue) == 0 {
		l.queue = nil // lets go of the calls that were sent
	}
	l.summon()
	return batch
}

// rest waits to be summoned, and reports false if the worker should end instead.
func (l *lane) rest(wake chan struct{}, linger *time.Timer) bool {
	linger.Reset(workerLinger)
	select {
	case <-wake:
		return true
	case <-linger.C:
	case <-l.node.life.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, idle := range l.idle {
		if idle == wake {
			l.idle = append(l.idle[:i], l.idle[i+1:]...)
			l.workers--
			return false
		}
	}
	<-wake // summoned at the last moment
	return true
}

// replace gives up on a stuck worker, which ends when the driver lets it.
func (l *lane) replace(batch []*call) {
	l.mu.Lock()
	l.workers--
	if l.failStalled && time.Since(l.moved) > l.patience/2 {
		// Nothing has moved since this batch left, so those behind it fail with it.
		batch, l.queue = append(batch, l.queue...), nil
	}
	l.summon()
	l.mu.Unlock()

	l.node.reroute()
	if l.failStalled {
		err := fmt.Errorf("%w: no answer from %s in %v", store.ErrUnavailable, l.node.name, l.patience)
		for _, c := range batch {
			c.fail(err)
		}
	}
}
