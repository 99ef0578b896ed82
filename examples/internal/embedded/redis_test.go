package embedded_test

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/examples/internal/embedded"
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
