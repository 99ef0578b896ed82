package harness

import "testing"

// Check ends the benchmark if err is not nil. Call it on the benchmark's goroutine.
func Check(tb testing.TB, err error) {
	if err != nil {
		tb.Helper() // only on failure, because Check also runs in timed code
		tb.Fatal(err)
	}
}
