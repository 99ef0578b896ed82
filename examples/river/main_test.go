package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestExampleRunsAndChecksItself(t *testing.T) {
	for name, urls := range map[string]struct{ redis, postgres string }{
		"embedded":     {},
		"real servers": {testserver.StartRedis(t).URL(), testserver.StartPostgres(t)},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			if err := run(t.Context(), &out, urls.redis, urls.postgres); err != nil || !strings.Contains(out.String(), "OK:") {
				t.Fatalf("%v\n%s", err, &out)
			}
		})
	}
}
