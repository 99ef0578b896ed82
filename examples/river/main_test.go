package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestExampleRunsAndChecksItself(t *testing.T) {
	for name, urls := range map[string]struct{ redis, postgres string }{
		"embedded":       {},
		"on PostgreSQL":  {postgres: testserver.PostgresDatabase(t)},
		"locks in Redis": {redis: testserver.StartRedis(t).URL()},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			err := run(t.Context(), &out, urls.postgres, urls.redis)
			if err != nil || !strings.Contains(out.String(), "OK:") {
				t.Fatalf("%v\n%s", err, &out)
			}
		})
	}
}
