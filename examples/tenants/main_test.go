package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/demo"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestExampleRunsAndChecksItself(t *testing.T) {
	for name, url := range map[string]string{"embedded": "", "real Redis": testserver.StartRedis(t).URL()} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			if err := demo.On(t.Context(), url, &out, run); err != nil || !strings.Contains(out.String(), "OK:") {
				t.Fatalf("%v\n%s", err, &out)
			}
		})
	}
}
