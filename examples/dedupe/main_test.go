package main

import (
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/demo"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachMissIsLoadedOnce(t *testing.T) {
	var out strings.Builder
	if err := demo.On(t.Context(), "", &out, run); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`cold cache +loads: 1, .*\nwarm cache +loads: 0, .*\nafter Delete +loads: 1, `).MatchString(out.String()) {
		t.Errorf("printed:\n%s", &out)
	}
}
