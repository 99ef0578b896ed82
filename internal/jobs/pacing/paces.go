package pacing

import (
	"cmp"
	"sync"
	"time"
)

// maxPaces bounds the names whose pace is remembered.
const maxPaces = 4096

// Paces has, for names with jobs waiting, how long their recent jobs in this process
// ran. A lock keeps that itself, but an ordered name's lock is forgotten between its jobs.
// It only guides how many jobs are woken ahead, and so may forget.
type Paces struct {
	mu     sync.Mutex
	byName map[string]time.Duration
}

// Get returns zero for a pace that is not known.
func (p *Paces) Get(name string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byName[name]
}

// Note takes the time of one job. It counts for a quarter, as it does in a lock.
func (p *Paces) Note(name string, took time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byName == nil || len(p.byName) >= maxPaces {
		p.byName = map[string]time.Duration{}
	}
	p.byName[name] = (3*cmp.Or(p.byName[name], took) + took) / 4
}
