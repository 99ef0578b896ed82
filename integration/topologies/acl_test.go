package topologies

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// documentedACL returns the manual's ACL command, with the rules that its table
// adds for the given features.
func documentedACL(t *testing.T, features ...string) []string {
	t.Helper()
	manual, err := os.ReadFile("../../docs/redis.md")
	expect.OK(t, err)
	find := func(pattern string) []string {
		match := regexp.MustCompile("(?m)" + pattern).FindSubmatch(manual)
		if match == nil {
			t.Fatalf("the manual has nothing like %s", pattern)
		}
		return strings.Fields(strings.ReplaceAll(string(match[1]), `\|`, "|"))
	}
	words := find(`^(ACL SETUSER .*)$`)
	for _, feature := range features {
		words = append(words, find("^\\| [^|]*"+feature+"[^|]* \\| `(\\+.*)` \\|$")...)
	}
	return words
}

// expectNoRefusal fails if the ACL stopped a command, even one whose failure
// went unseen. The driver's greeting on a new connection may be refused.
func expectNoRefusal(t *testing.T, server *testserver.Redis) {
	t.Helper()
	for _, match := range regexp.MustCompile(`object (\S+)`).FindAllStringSubmatch(server.Do(t, "acl", "log", "100"), -1) {
		if command := match[1]; !strings.HasPrefix(command, "client") {
			t.Errorf("the ACL refused %s", command)
		}
	}
}

// No run reaches every line of the script, so this reads it.
func TestTheDocumentedACLHasEveryCommandOfTheScript(t *testing.T) {
	allowed := documentedACL(t, "Cluster")
	files, err := filepath.Glob("../../internal/store/redisstore/lua/*.lua")
	expect.OK(t, err)
	commands := 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		expect.OK(t, err)
		for _, match := range regexp.MustCompile(`(?:call|call_redis|publish)\('([A-Z]+)'`).FindAllSubmatch(source, -1) {
			if commands++; !slices.Contains(allowed, "+"+strings.ToLower(string(match[1]))) {
				t.Errorf("%s uses %s", file, match[1])
			}
		}
	}
	expect.Equal(t, "commands were found", commands > 0, true)
}

func TestTheDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	connect := func(t *testing.T, server *testserver.Redis, db int) *redis.Client {
		return closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "qlock", Password: "secret", DB: db}))
	}
	t.Run("for locks and jobs", func(t *testing.T) {
		t.Parallel()
		server := testserver.StartRedis(t)
		server.Do(t, documentedACL(t)...)
		rdb := connect(t, server, 0)
		a, b := locktest.Client(t, rdb, patient), locktest.Client(t, rdb, patient)
		handOffByNotification(t, a, b, "k", server)
		exercise(t, a, b)
		expectNoRefusal(t, server)
		if topics := dangers(t, a); len(topics) != 0 {
			t.Errorf("Check warns of %q", topics)
		}
		if rdb.Set(t.Context(), "outside", 1, 0).Err() == nil {
			t.Error("the user can write outside the prefix")
		}
	})
	t.Run("for each feature", func(t *testing.T) {
		t.Parallel()
		server := testserver.StartRedis(t)
		server.StartReplica(t)
		server.Do(t, documentedACL(t, "database", "dedupe", "WithReplicas")...)
		rdb := connect(t, server, 2)
		locks := locktest.Client(t, rdb, core.WithReplicas(1), core.WithQuarantine(), core.WithLivenessTimeout(3*time.Second))
		handOff(t, locks, locks, "k")
		newCaches(locks, locks, rdb).expectLoads(t, "k", 1)
		expectNoRefusal(t, server)
	})
	t.Run("for a cluster", func(t *testing.T) {
		t.Parallel()
		c := testserver.StartCluster(t, 2, false)
		if !hasShardChannels(t, c) {
			t.Skip("this server does not know all of the commands")
		}
		for _, node := range c.Nodes() {
			node.Do(t, documentedACL(t, "Cluster")...)
		}
		rdb := closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Username: "qlock", Password: "secret"}))
		a, b := locktest.Client(t, rdb, patient), locktest.Client(t, rdb, patient)
		holder := acquire(t, a, "k")
		move := beginMove(t, c, key("k"))
		w := enqueue(t, b, "k")
		move.MoveKeys(t)
		release(t, passOn(t, holder, w))
		move.Finish(t)
		exercise(t, a, b)
		for _, node := range c.Nodes() {
			expectNoRefusal(t, node)
		}
	})
}

func TestWithoutPubSubWaitersPollInOrder(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]struct {
		args  []string
		rules string
	}{
		"no channels":      {rules: "resetchannels"},
		"no publishing":    {rules: "&* -publish"},
		"no subscribing":   {rules: "&* -subscribe"},
		"unknown commands": {rules: "&*", args: []string{"--rename-command", "publish", "", "--rename-command", "subscribe", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb := testserver.StartRedis(t, setup.args...).ClientAs(t, "~qlock:* +@all "+setup.rules)
			sink, logs := observer.New(zap.WarnLevel)
			a, b := locktest.Client(t, rdb, patient), locktest.Client(t, rdb, patient, core.WithLogger(zap.New(sink)))
			holder := acquire(t, a, "k")
			line := []*waiter{enqueue(t, b, "k"), enqueue(t, a, "k"), enqueue(t, b, "k")}
			testserver.Eventually(t, "the log says so", func() bool { return logs.Len() > 0 })
			for _, w := range line {
				holder = passOn(t, holder, w)
			}
			release(t, holder)
			exercise(t, a, b)
			if n := logs.FilterMessageSnippet("Pub/Sub").Len(); n != 1 {
				t.Errorf("the log says so %d times", n)
			}
		})
	}
}
