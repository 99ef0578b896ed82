package memo

import (
	"testing"

	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestAMapKeepsTheKeysInUseAndForgetsTheOthers(t *testing.T) {
	const read, updated, unused, rounds = -1, -2, -3, 5 * generation
	var m Map[int, int]
	count := func(n int, _ bool) int { return n + 1 }
	m.Set(read, 1)
	m.Set(unused, 1)
	for i := range rounds {
		m.Update(i, count)
		m.Update(updated, count)
		m.Get(read)
	}
	for key, want := range map[int]int{read: 1, updated: rounds, unused: 0, rounds - generation/2: 1} {
		got, known := m.Get(key)
		expect.Equal(t, "the value", got, want)
		expect.Equal(t, "known", known, want != 0)
	}
	expect.Equal(t, "bounded", len(m.current)+len(m.previous) <= 2*generation, true)
}
