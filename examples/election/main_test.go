package main

import (
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEachNodeLeadsOnceAndKnowsWhomItFollows(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), &out, testserver.StartRedis(t).Client(t))
	if err != nil || strings.Count(out.String(), "leads, after node-") != 2 {
		t.Fatalf("%v\n%s", err, &out)
	}
}
