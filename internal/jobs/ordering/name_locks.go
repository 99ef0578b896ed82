package ordering

import "sync"

// nameLocks is a mutex for each name. The zero value is ready.
type nameLocks struct {
	mu     sync.Mutex
	byName map[string]*nameLock
}

type nameLock struct {
	sync.Mutex
	users int
}

func (n *nameLocks) lock(name string) (unlock func()) {
	n.mu.Lock()
	if n.byName == nil {
		n.byName = map[string]*nameLock{}
	}
	l := n.byName[name]
	if l == nil {
		l = &nameLock{}
		n.byName[name] = l
	}
	l.users++
	n.mu.Unlock()

	l.Lock()
	return func() {
		l.Unlock()
		n.mu.Lock()
		defer n.mu.Unlock()
		if l.users--; l.users == 0 {
			delete(n.byName, name)
		}
	}
}
