package main

import (
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/demo"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOnlyTheLockedRouteKeepsEveryDeposit(t *testing.T) {
	var out strings.Builder
	if err := demo.On(t.Context(), "", &out, run); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`\nunlocked: balance 1?\d, .*\nlocked: +balance 20, `).MatchString(out.String()) {
		t.Errorf("printed:\n%s", &out)
	}
}
