package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPostgresRefusesTheStaleToken(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), &out, testserver.StartRedis(t).Client(t), testserver.StartPostgres(t))
	if err != nil || !strings.Contains(out.String(), errStale.Error()) {
		t.Fatalf("%v\n%s", err, &out)
	}
}
