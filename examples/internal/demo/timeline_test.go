package demo

import (
	"testing"

	"github.com/queuedlock/qlock/core"
)

func TestCheckFindsEachKindOfFault(t *testing.T) {
	first := hold{Invoice: Invoice{Account: "a", Number: 1}, from: 0, to: 10}
	for name, tc := range map[string]struct {
		second hold
		ok     bool
	}{
		"in turn":         {hold{Invoice: Invoice{Account: "a", Number: 2}, from: 10, to: 20}, true},
		"another account": {hold{Invoice: Invoice{Account: "b", Number: 2}, from: 5, to: 20}, true},
		"cancelled":       {hold{Invoice: Invoice{Number: 2, Hangs: true}, cause: core.ErrExpired}, true},
		"overlap":         {hold{Invoice: Invoice{Account: "a", Number: 2}, from: 9, to: 20}, false},
		"run twice":       {hold{Invoice: first.Invoice, from: 10, to: 20}, false},
		"not cancelled":   {hold{Invoice: Invoice{Number: 2, Hangs: true}}, false},
	} {
		if err := check([]hold{first, tc.second}); (err == nil) != tc.ok {
			t.Errorf("%s: %v", name, err)
		}
	}
}
