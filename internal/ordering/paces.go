package ordering

import (
	"sync"
	"time"
)

// maxPaces bounds the names whose pace is remembered.
const maxPaces = 4096

// paces has, for names with jobs waiting, how long their last job in this process
// ran. It only guides how many jobs are woken ahead, and so may forget.
type paces struct {
	mu     sync.Mutex
	byName map[string]time.Duration
}

// get returns zero for a pace that is not known.
func (p *paces) get(name string) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byName[name]
}

func (p *paces) set(name string, pace time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byName == nil || len(p.byName) >= maxPaces {
		p.byName = map[string]time.Duration{}
	}
	p.byName[name] = pace
}
