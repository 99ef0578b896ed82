package testserver

import (
	"context"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// promptSync spares a new replica the five seconds that Redis waits for others.
var promptSync = []string{"repl-diskless-sync-delay", "0"}

// StartReplica runs a replica of r, and waits until it is in step.
func (r *Redis) StartReplica(tb testing.TB) *Redis {
	tb.Helper()
	replica := StartRedis(tb)
	replica.Follow(tb, r)
	return replica
}

// Follow makes r a replica of primary, and waits until it is in step.
func (r *Redis) Follow(tb testing.TB, primary *Redis) {
	tb.Helper()
	primary.Do(tb, "config", "set", promptSync[0], promptSync[1])
	host, port, _ := net.SplitHostPort(primary.Addr)
	r.Do(tb, "replicaof", host, port)
	r.AwaitSync(tb, primary)
}

// AwaitSync waits until r has all that primary had when it was called.
func (r *Redis) AwaitSync(tb testing.TB, primary *Redis) {
	tb.Helper()
	Eventually(tb, "the replica is linked", func() bool {
		return r.Info(tb, "master_port") == portOf(primary.Addr) && r.Info(tb, "master_link_status") == "up" &&
			strings.Contains(primary.Do(tb, "info", "replication"), "port="+portOf(r.Addr)+",state=online")
	})
	// Redis holds its stream back until a new replica has spoken, so give it something to send.
	primary.Do(tb, "publish", "in-step", "")
	offset := primary.Count(tb, "master_repl_offset")
	Eventually(tb, "the replica has caught up", func() bool { return r.Count(tb, "slave_repl_offset") >= offset })
}

// Wipe removes what a killed server kept on disk.
func (r *Redis) Wipe(tb testing.TB) {
	tb.Helper()
	if err := os.RemoveAll(r.dir); err != nil {
		tb.Fatal(err)
	}
	if err := os.Mkdir(r.dir, 0o700); err != nil {
		tb.Fatal(err)
	}
}

// try runs one command on a connection of its own.
func (r *Redis) try(words ...string) *redis.Cmd {
	client := redis.NewClient(&redis.Options{Addr: r.Addr, Protocol: 2, DisableIdentity: true, ReadTimeout: Timeout})
	defer client.Close()
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	return client.Do(context.Background(), args...)
}
