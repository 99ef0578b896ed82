package ordering

import "sync"

// nameLocks is a mutex for each name. The zero value is ready.
type nameLocks struct {
	mu     sync.Mutex
	byName map[string]*nameLock
}

type nameLock struct {
	held  chan struct{} // and no mutex, for which simulated time would stand still
	users int
}

func (n *nameLocks) lock(name string) (unlock func()) {
	n.mu.Lock()
	if n.byName == nil {
		n.byName = map[string]*nameLock{}
	}
	l := n.byName[name]
	if l == nil {
		l = &nameLock{held: make(chan struct{}, 1)}
		n.byName[name] = l
	}
	l.users++
	n.mu.Unlock()

	l.held <- struct{}{}
	return func() {
		<-l.held
		n.mu.Lock()
		defer n.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(n.byName, name)
		}
	}
}
