package core_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func scratchLockFinding(t *testing.T, c *core.Client) core.Finding {
	t.Helper()
	findings, err := c.Check(t.Context())
	expect.OK(t, err)
	i := slices.IndexFunc(findings, func(f core.Finding) bool { return f.Topic == "locking" })
	if i < 0 {
		t.Fatalf("the findings are %+v", findings)
	}
	return findings[i]
}

func TestCheckTakesAndFreesALockWithoutDefaultsOrEvents(t *testing.T) {
	t.Parallel()
	c := core.NewInMemory(core.WithDefaults(core.WithTTL(time.Millisecond)),
		core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) { t.Errorf("it raised %+v", e) })))
	defer c.Close()
	expect.Equal(t, "danger", scratchLockFinding(t, c).Danger, false)
	for info := range c.Locks(t.Context(), "") {
		t.Errorf("it left %+v", info)
	}
}

func TestCheckFindsARedisThatRefusesEveryLock(t *testing.T) {
	t.Parallel()
	c := connect(t, testserver.StartRedis(t, "--min-replicas-to-write", "1").Client(t))
	if f := scratchLockFinding(t, c); !f.Danger || !strings.Contains(f.Detail, "NOREPLICAS") {
		t.Errorf("the finding is %+v", f)
	}
}
