package embedded_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/examples/internal/embedded"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
	"github.com/queuedlock/qlock/internal/store/redisstore"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestKeysExpireInRealTime(t *testing.T) {
	rdb, stop, err := embedded.Connect(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	for key, ttl := range map[string]time.Duration{"brief": 50 * time.Millisecond, "lasting": time.Hour} {
		if err := rdb.Set(t.Context(), key, 1, ttl).Err(); err != nil {
			t.Fatal(err)
		}
	}
	testserver.Eventually(t, "one key to expire", func() bool { return rdb.DBSize(t.Context()).Val() == 1 })
}

func TestBadURLIsNamed(t *testing.T) {
	if _, _, err := embedded.Connect(t.Context(), "not a url"); err == nil || !strings.Contains(err.Error(), "Redis URL") {
		t.Fatalf("err = %v", err)
	}
}

// The embedded server's Lua is another implementation than Redis's.
func TestLocksFollowTheirRules(t *testing.T) {
	rdb, stop, err := embedded.Connect(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	storetest.Run(t, func(tb testing.TB, clock store.Clock, listener store.Listener) store.Store {
		s, err := redisstore.New(rdb, redisstore.Config{
			Prefix: rand.Text(), Client: storetest.Client, Logger: zap.NewNop(), Clock: clock,
			Dispatch: dispatch.Config{Listener: listener, Liveness: 10 * time.Second, Timeout: time.Minute, Cooldown: time.Second, Failures: 3},
		})
		if err != nil {
			tb.Fatal(err)
		}
		tb.Cleanup(s.Close)
		return s
	})
}
