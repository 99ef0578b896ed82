package fleet

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Ledger records what the servers of one process did. The zero value is ready.
type Ledger struct {
	mu         sync.Mutex
	started    []string
	deliveries map[string]int
	running    map[string]int // by key
	peak       map[string]int // by key
}

func add(counts *map[string]int, name string, n int) int {
	if *counts == nil {
		*counts = map[string]int{}
	}
	(*counts)[name] += n
	return (*counts)[name]
}

// Deliver counts a delivery. It suits [Server.Delivered].
func (l *Ledger) Deliver(job Job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	add(&l.deliveries, job.Name, 1)
}

// Begin records that job's work starts. Call end when it is over.
func (l *Ledger) Begin(job Job) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.started = append(l.started, job.Name)
	if add(&l.running, job.Key, 1) > l.peak[job.Key] {
		add(&l.peak, job.Key, 1)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.running[job.Key]--
	}
}

// Started returns the names of the jobs that began, in order and with repeats.
func (l *Ledger) Started() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.started)
}

// Deliveries returns how often a job was delivered.
func (l *Ledger) Deliveries(name string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.deliveries[name]
}

// Peak returns the most jobs that ever ran at once on key.
func (l *Ledger) Peak(key string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.peak[key]
}

// Work is a handler that takes job.Work, or until ctx ends.
func Work(ctx context.Context, job Job) error {
	select {
	case <-time.After(job.Work):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
