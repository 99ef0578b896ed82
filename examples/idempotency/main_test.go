package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/demo"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSixDuplicatesGetOneReceipt(t *testing.T) {
	var out strings.Builder
	if err := demo.On(t.Context(), "", &out, run); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]int{"201 receipt 1": 6, "(replayed)": 5, "  422 ": 1, "Charges made: 1\n": 1} {
		if strings.Count(out.String(), text) != want {
			t.Errorf("want %q %d times in:\n%s", text, want, &out)
		}
	}
}
