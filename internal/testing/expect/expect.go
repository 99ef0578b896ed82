// Package expect has the assertions that all tests share. Each ends the test if it fails.
package expect

import (
	"errors"
	"testing"
)

// OK expects no error.
func OK(tb testing.TB, errs ...error) {
	tb.Helper()
	if err := errors.Join(errs...); err != nil {
		tb.Fatal(err)
	}
}

// Is expects err to match every target.
func Is(tb testing.TB, err error, targets ...error) {
	tb.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			tb.Fatalf("got error %v, want %v", err, target)
		}
	}
}

// Equal expects two values to be equal. what names them in the message.
func Equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
