package dedupe_test

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func connectAs(t *testing.T, server *testserver.Redis, password string, rules ...string) *redis.Client {
	t.Helper()
	server.Do(t, append([]string{"acl", "setuser", "app", "on", ">secret", "&*", "+@all"}, rules...)...)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: password})
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func TestARefusalIsLoggedAsAMisconfigurationAndGetStillAnswers(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		password, keys string
		writes         bool
	}{
		"wrong password":        {"wrong", "~*", false},
		"no access to entries":  {"secret", "~qlock:l:*", false},
		"no access to the lock": {"secret", "~qlock:d:*", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProcess[string](t, connectAs(t, testserver.StartRedis(t), tc.password, tc.keys))
			wantValue(t, p.get(t, gives("loaded")), "loaded")
			testserver.Eventually(t, "a misconfiguration is logged", func() bool {
				return len(p.logged("dedupe.config", "config")) == 1
			})
			if err := p.Delete(t.Context(), "k"); tc.writes {
				expect.OK(t, err)
			} else {
				wantError(t, err, core.ErrRefused, core.ErrUnavailable)
			}
		})
	}
}

func TestAReadThatFailsInAScriptOverwritesNothing(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	writer, rdb := newProcess[string](t, server.Client(t)), connectAs(t, server, "secret", "~*")
	// Between this process's lock and its claim, a value arrives and GET is denied.
	rdb.AddHook(before(func(cmd redis.Cmder) {
		if args := cmd.Args(); cmd.Name() == "eval" && args[3] == entryKey {
			if err := writer.Set(context.Background(), "k", "newer"); err != nil {
				t.Error(err)
			}
			if err := writer.rdb.Do(context.Background(), "acl", "setuser", "app", "-get").Err(); err != nil {
				t.Error(err)
			}
		}
	}))
	wantValue(t, newProcess[string](t, rdb).get(t, gives("loaded")), "loaded")
	if got := server.Do(t, "get", entryKey); !strings.HasSuffix(strings.TrimSpace(got), `"newer"`) {
		t.Errorf("the entry is %q", got)
	}
}

// beforeHook is a go-redis hook that runs before a command is sent.
type beforeHook struct{ after }

func (h beforeHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.after(cmd)
		return next(ctx, cmd)
	}
}

func before(fn func(redis.Cmder)) redis.Hook { return beforeHook{fn} }
