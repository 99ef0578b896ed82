package joblock

import "sync"

// memoSize bounds the memory of a memo, whose keys have no limit.
const memoSize = 4096

// memo remembers something for a queue and a job or a type of job. When it is full, it forgets everything.
type memo[V any] struct {
	mu     sync.Mutex
	values map[[2]string]V
}

func (m *memo[V]) get(key [2]string) (_ V, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, known := m.values[key]
	return value, known
}

func (m *memo[V]) update(key [2]string, f func(earlier V, known bool) V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil || len(m.values) >= memoSize {
		m.values = map[[2]string]V{}
	}
	earlier, known := m.values[key]
	value := f(earlier, known)
	m.values[key] = value
	return value
}
