package core_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestSlogGetsTheLevelsThatItWants(t *testing.T) {
	t.Parallel()
	for level, wantSteps := range map[slog.Level]bool{slog.LevelDebug: true, slog.LevelInfo: false} {
		var log strings.Builder
		c := core.NewInMemory(core.WithSlog(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: level})).With("service", "billing")))
		expect.OK(t, hold(t, c, "two\nlines").Release(t.Context()))
		hold(t, c, "stuck")
		_, err := c.ForceUnlock(t.Context(), "stuck")
		expect.OK(t, err)
		expect.OK(t, c.Close())
		steps := strings.Contains(log.String(), `level=DEBUG msg="qlock: lock acquired" service=billing lock="two\nlines"`)
		if steps != wantSteps || !strings.Contains(log.String(), `level=WARN msg="qlock: lock forced" service=billing lock=stuck`) {
			t.Errorf("at %v the log has:\n%s", level, &log)
		}
	}
}

func TestDefaultsComeBeforeACallsOwnOptions(t *testing.T) {
	t.Parallel()
	c := core.NewInMemory(core.WithDefaults(core.WithTTL(time.Hour), core.WithLimit(3)), core.WithDefaults(core.WithWait(0)))
	defer c.Close()
	ttlOf := func(name string) time.Duration { return inspect(t, c, name).Holder.TTL }
	hold(t, c, "usual", core.WithWeight(3))
	hold(t, c, "own", core.WithTTL(time.Minute))
	hold(t, c, "plain", core.WithoutDefaults())
	_, err := c.Campaign(t.Context(), "election", core.WithGuard(0))
	expect.OK(t, err)
	expect.Equal(t, "the TTLs", [4]time.Duration{ttlOf("usual"), ttlOf("own"), ttlOf("plain"), ttlOf("election")}, [4]time.Duration{time.Hour, time.Minute})
	expect.Is(t, c.Do(t.Context(), "usual", func(context.Context) error { return nil }), core.ErrBusy)

	for _, bad := range []core.Option{nil, core.WithTTL(0), core.FailOpen(), core.WithAlso("x")} {
		_, err := core.Open(nil, core.WithDefaults(bad))
		if expect.Is(t, err, core.ErrInvalid); !strings.Contains(err.Error(), "WithDefaults") {
			t.Errorf("%v does not name the option", err)
		}
	}
}
