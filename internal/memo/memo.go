// Package memo remembers values for keys that have no limit, in bounded memory.
package memo

import "sync"

// generation is how many of the keys that were used last a Map keeps at least. It keeps at most twice that.
const generation = 4096

// Map forgets the keys that have not been used for longest, a generation at a time. Its zero value is
// ready, and it is safe for concurrent use.
type Map[K comparable, V any] struct {
	mu                sync.Mutex
	current, previous map[K]V
}

// Get returns the value of key, if that is remembered.
func (m *Map[K, V]) Get(key K) (_ V, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.get(key)
}

// Set stores the value of key.
func (m *Map[K, V]) Set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.set(key, value)
}

// Update stores and returns what f makes of the value of key. f must not use the Map.
func (m *Map[K, V]) Update(key K, f func(earlier V, known bool) V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	value := f(m.get(key))
	m.set(key, value)
	return value
}

func (m *Map[K, V]) get(key K) (V, bool) {
	value, known := m.current[key]
	if !known {
		if value, known = m.previous[key]; known {
			m.set(key, value)
		}
	}
	return value, known
}

func (m *Map[K, V]) set(key K, value V) {
	if _, known := m.current[key]; !known && (m.current == nil || len(m.current) == generation) {
		m.current, m.previous = map[K]V{}, m.current
	}
	m.current[key] = value
}
