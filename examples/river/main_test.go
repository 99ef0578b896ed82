package main

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/demo"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestExampleRunsAndChecksItself(t *testing.T) {
	for name, urls := range map[string]struct{ redis, postgres string }{
		"embedded":     {},
		"real servers": {testserver.StartRedis(t).URL(), testserver.StartPostgres(t)},
	} {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			err := demo.On(t.Context(), urls.redis, &out, func(ctx context.Context, out io.Writer, rdb *redis.Client) error {
				return run(ctx, out, rdb, urls.postgres)
			})
			if err != nil || !strings.Contains(out.String(), "OK:") {
				t.Fatalf("%v\n%s", err, &out)
			}
		})
	}
}
