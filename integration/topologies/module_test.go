package topologies

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func startWithModule(t *testing.T, args ...string) *testserver.Redis {
	return testserver.StartRedis(t, append(args, testserver.WithModule(t)...)...)
}

// findModule returns once the calls of each client go to the module.
func findModule(t *testing.T, server *testserver.Redis, clients ...*core.Client) {
	t.Helper()
	for _, locks := range clients {
		testserver.Eventually(t, "the client uses the module", func() bool {
			before := server.ModuleCalls(t)
			for range 5 {
				release(t, acquire(t, locks, "warm-up"))
			}
			return server.ModuleCalls(t) >= before+10
		})
	}
}

// moduleFinding returns what Check says of the module.
func moduleFinding(t *testing.T, locks *core.Client) string {
	t.Helper()
	findings, err := locks.Check(t.Context())
	expect.OK(t, err)
	return findings[slices.IndexFunc(findings, func(f core.Finding) bool { return f.Topic == "module" })].Detail
}

func TestClientsFindTheModuleByThemselves(t *testing.T) {
	t.Parallel()
	server := startWithModule(t, "--maxmemory-policy", "volatile-lru")
	a, b := locktest.Client(t, server.Client(t), patient), locktest.Client(t, server.Client(t), patient, core.WithoutQuarantine())
	findModule(t, server, a, b)
	exercise(t, a, b)
	handOffByNotification(t, a, b, "k", server)
	handOffByNotification(t, a, a, "k", server)
	expect.Equal(t, "the finding", moduleFinding(t, a), "in use")
	if err := server.Client(t).Do(t.Context(), "module", "unload", "qlock").Err(); err == nil {
		t.Error("the module was unloaded")
	}
	server.Do(t, "config", "set", "maxmemory", "1")
	if found := moduleFinding(t, locktest.Client(t, server.Client(t))); !strings.Contains(found, "OOM") {
		t.Errorf("on a full server the finding is %q", found)
	}
}

func TestAClientThatMustNotUseTheModuleSharesLocksByTheScript(t *testing.T) {
	t.Parallel()
	server := startWithModule(t)
	prefixed := server.Client(t)
	prefixed.AddHook(prefixing{prefixKeys})
	for cause, c := range map[string]struct {
		rdb    *redis.Client
		prefix string
	}{
		"a hook":       {prefixed, "app:qlock"},
		"NOPERM":       {server.ClientAs(t, "~* &* +@all -qlock.apply"), "qlock"},
		"INFO would":   {server.ClientAs(t, "~* &* +@all -info"), "qlock"},
		"be a proxy's": {withHook(server.Client(t), withoutHello), "qlock"},
	} {
		t.Run(cause, func(t *testing.T) {
			other, locks := locktest.Client(t, server.Client(t), core.WithPrefix(c.prefix)), locktest.Client(t, c.rdb)
			findModule(t, server, other)
			if found := moduleFinding(t, locks); !strings.HasPrefix(found, "not in use") || !strings.Contains(found, cause) {
				t.Errorf("the finding is %q", found)
			}
			defer release(t, acquire(t, other, "k"))
			for range 200 { // its own probe is over long before
				if _, err := locks.TryAcquire(t.Context(), "k"); !errors.Is(err, core.ErrBusy) {
					t.Fatalf("a request for a held lock got %v", err)
				}
			}
		})
	}
}

// prefixing also moves the keys that a pipeline sets, and so all but those of a command that it does not know.
type prefixing struct{ hook }

func (prefixing) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if args := cmd.Args(); cmd.Name() == "set" {
				args[1] = fmt.Sprint("app:", args[1])
			}
		}
		return next(ctx, cmds)
	}
}

func withHook(rdb *redis.Client, h hook) *redis.Client {
	rdb.AddHook(h)
	return rdb
}

func TestTheModuleKeepsToTheUsersKeysAndChannels(t *testing.T) {
	t.Parallel()
	server := startWithModule(t)
	user := server.ClientAs(t, "~qlock:e:* ~qlock:c:* ~qlock:l:warm-up ~qlock:l:mine resetchannels +@all")
	limited, free := locktest.Client(t, user), locktest.Client(t, server.Client(t), patient)
	findModule(t, server, limited, free)
	messages := server.Client(t).PSubscribe(t.Context(), "qlock:c:*")
	defer messages.Close()
	_, err := messages.Receive(t.Context())
	expect.OK(t, err)

	holder := acquire(t, limited, "mine")
	enqueue(t, free, "mine")
	release(t, holder)
	server.Do(t, "publish", "qlock:c:end", "end")
	for message := (&redis.Message{}); message.Payload != "end"; {
		if message = testserver.Receive(t, messages.Channel()); strings.Contains(message.Payload, "\nh ") {
			t.Fatalf("a user without channels has published %q", message.Payload)
		}
	}
	if _, err := limited.TryAcquire(t.Context(), "theirs"); !errors.Is(err, core.ErrRefused) || !strings.Contains(err.Error(), "NOPERM") {
		t.Errorf("a forbidden key gave %v", err)
	}
}

func TestNeitherAReplicaNorAnAppendOnlyFileNeedsTheModule(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	persistent := []string{"--dir", dir, "--appendonly", "yes", "--appendfsync", "always"}
	primary, replica := startWithModule(t, persistent...), testserver.StartRedis(t, testserver.WithoutModule)
	replica.Follow(t, primary)
	proxy := testserver.NewProxy(t, primary.Addr)
	locks := locktest.Client(t, proxy.Client(t), patient, core.WithoutQuarantine())
	findModule(t, primary, locks)
	plain, holder := acquire(t, locks, "plain"), acquire(t, locks, "line")
	first, second := enqueue(t, locks, "line"), enqueue(t, locks, "line")
	holder = passOn(t, holder, first)
	replica.AwaitSync(t, primary)

	content := func(server *testserver.Redis) string {
		return server.Do(t, "get", key("plain")) + server.Do(t, "zrange", key("line"), "0", "-1") +
			server.Do(t, "pexpiretime", key("plain")) + server.Do(t, "pexpiretime", key("line"))
	}
	want := content(primary)
	primary.Kill()
	expect.Equal(t, "the replica's locks", content(replica), want)
	expect.Equal(t, "the file's locks", content(testserver.StartRedis(t, append(persistent, testserver.WithoutModule)...)), want)

	replica.Do(t, "replicaof", "no", "one")
	proxy.Redirect(replica.Addr)
	proxy.Cut()
	release(t, plain)
	release(t, passOn(t, holder, second))
	expect.Equal(t, "the finding", moduleFinding(t, locks), "not in use, so the script does its work: it is not loaded")
}

func TestAGrantIsNotLostWithTheModulesReply(t *testing.T) {
	t.Parallel()
	server := startWithModule(t)
	proxy := testserver.NewProxy(t, server.Addr)
	locks := locktest.Client(t, proxy.Client(t), patient, core.WithoutQuarantine())
	findModule(t, server, locks)
	holder := acquire(t, locks, "k")
	w := enqueue(t, locks, "k")
	awaitSilence(t, server)
	proxy.CutAfter("release")
	release(t, passOn(t, holder, w))
	expect.Equal(t, "the reply was lost", proxy.CutPending(), false)
}

// withEitherEngine fails unless run has the same errors with the module as without.
func withEitherEngine(t *testing.T, run func(*testserver.Redis, *core.Client) []error) {
	var texts []string
	for _, server := range []*testserver.Redis{testserver.StartRedis(t, testserver.WithoutModule), startWithModule(t)} {
		locks := locktest.Client(t, server.Client(t), patient, core.WithoutQuarantine())
		if len(texts) > 0 {
			findModule(t, server, locks)
		}
		texts = append(texts, fmt.Sprint(run(server, locks)))
	}
	expect.Equal(t, "the errors with the module", texts[1], texts[0])
}

func TestADamagedOrForeignKeyGetsTheScriptsError(t *testing.T) {
	t.Parallel()
	withEitherEngine(t, func(server *testserver.Redis, locks *core.Client) (errs []error) {
		for _, damage := range [][]string{
			{"set", "2 from the future"}, {"set", "12345"}, {"set", ""}, {"lpush", "x"}, {"hset", "a", "b"}, {"zadd", "5", "e", "1", "z"},
			{"zadd", "0", "#3 from the future"}, {"zadd", "0", "#1 1 1 1 1 0 0 0 1 1 0 0 0 0 ", "0", "d9999999999999999a"},
		} {
			server.Do(t, slices.Insert(damage, 1, key("k"))...)
			before := server.Do(t, "dump", key("k"))
			_, err := locks.TryAcquire(t.Context(), "k")
			expect.Is(t, err, core.ErrUnreadable)
			expect.Equal(t, "the key", server.Do(t, "dump", key("k")), before)
			_, cleared := locks.Clear(t.Context(), "k")
			errs = append(errs, err, cleared)
			server.Do(t, "del", key("k"))
		}
		return errs
	})
}

func TestAFullServerGetsTheScriptsErrorAndStillPassesLocksOn(t *testing.T) {
	t.Parallel()
	withEitherEngine(t, func(server *testserver.Redis, locks *core.Client) []error {
		holder := acquire(t, locks, "k")
		w := enqueue(t, locks, "k")
		server.Do(t, "config", "set", "maxmemory", "1")
		_, err := locks.TryAcquire(t.Context(), "new")
		expect.Is(t, err, core.ErrRefused)
		release(t, passOn(t, holder, w))
		return []error{err}
	})
}

func TestTheModuleTakesNoPassFromBeforeAnEviction(t *testing.T) {
	t.Parallel()
	server := startWithModule(t, "--maxmemory-policy", "volatile-lru")
	a, b := locktest.Client(t, server.Client(t), patient), locktest.Client(t, server.Client(t), patient)
	findModule(t, server, a, b)
	acquire(t, a, "k")
	findModule(t, server, b) // which leaves it a pass
	_, err := server.Client(t).Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
		pipe.ConfigSet(t.Context(), "maxmemory", "1")
		pipe.ConfigSet(t.Context(), "maxmemory", "0")
		return nil
	})
	expect.OK(t, err)
	_, err = b.TryAcquire(t.Context(), "k")
	if busy, ok := errors.AsType[*core.BusyError](err); !ok || !busy.Quarantined {
		t.Errorf("a request for the evicted lock got %v", err)
	}
}
