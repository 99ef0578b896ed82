package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachPaymentIsMadeOnceAndListedInOrder(t *testing.T) {
	for name, url := range map[string]string{"embedded": "", "on PostgreSQL": testserver.PostgresDatabase(t)} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			if err := run(t.Context(), &out, url); err != nil {
				t.Fatalf("%v\n%s", err, &out)
			}
			for text, want := range map[string]int{"502 ": 1, "201 paid": 11, "(replayed)": 5, ": [100 120 123]\n": 2, "Payments made: 6\n": 1} {
				if strings.Count(out.String(), text) != want {
					t.Errorf("want %q %d times in:\n%s", text, want, &out)
				}
			}
		})
	}
}
