package testserver

import (
	"testing"
	"time"
)

// Timeout is how long the helpers wait before they fail a test. It is long
// enough that only a real hang reaches it, even on a busy machine.
const Timeout = 60 * time.Second

const pollInterval = 5 * time.Millisecond

// Eventually polls cond until it holds, and fails the test after [Timeout].
func Eventually(tb testing.TB, what string, cond func() bool) {
	tb.Helper()
	deadline := time.Now().Add(Timeout)
	for !cond() {
		if time.Now().After(deadline) {
			tb.Fatalf("waited %v in vain for: %s", Timeout, what)
		}
		time.Sleep(pollInterval)
	}
}

// Receive returns the next value from ch, or the zero value if ch is closed.
// It fails the test after [Timeout].
func Receive[T any](tb testing.TB, ch <-chan T) T {
	tb.Helper()
	v, _ := receive(tb, ch)
	return v
}

func receive[T any](tb testing.TB, ch <-chan T) (v T, open bool) {
	tb.Helper()
	select {
	case v, open = <-ch:
	case <-time.After(Timeout):
		tb.Fatalf("received nothing from a %T in %v", ch, Timeout)
	}
	return v, open
}
