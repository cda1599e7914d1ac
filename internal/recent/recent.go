// Package recent remembers a bounded number of facts. It is for what no later
// call is sure to clean up, and what can be forgotten at a small cost.
package recent

import (
	"slices"
	"sync"
)

// Limit is the most entries in a [Map]. A kubelet works on one container of a
// pod at a time, and the largest nodes have about 500 pods.
const Limit = 1024

// Map keeps the [Limit] entries that were set last. It searches them one by one.
// The zero value is empty, and it is safe for concurrent use.
type Map[K comparable, V any] struct {
	mu     sync.Mutex
	keys   []K // oldest first
	values []V
}

// Get returns the value of a key, if it is remembered.
func (m *Map[K, V]) Get(key K) (value V, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n := slices.Index(m.keys, key); n >= 0 {
		return m.values[n], true
	}
	return value, false
}

// Values returns what is remembered, oldest first.
func (m *Map[K, V]) Values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.values)
}

// Set remembers a value, and forgets the oldest if the map is full.
func (m *Map[K, V]) Set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.remove(key)
	if len(m.keys) == Limit {
		m.remove(m.keys[0])
	}
	m.keys, m.values = append(m.keys, key), append(m.values, value)
}

// Delete forgets a key.
func (m *Map[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.remove(key)
}

func (m *Map[K, V]) remove(key K) {
	if n := slices.Index(m.keys, key); n >= 0 {
		m.keys, m.values = slices.Delete(m.keys, n, n+1), slices.Delete(m.values, n, n+1)
	}
}
