package redisx_test

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAReplyThatTheDriverRetriesReachesTheCaller(t *testing.T) {
	rdb := testserver.StartRedis(t).StartReplica(t).Client(t)
	cmd := redis.NewStringCmd(t.Context(), "set", "k", "v")
	if redisx.ProcessOnce(t.Context(), rdb, cmd); !redis.HasErrorPrefix(cmd.Err(), "READONLY") {
		t.Errorf("got %v, want READONLY", cmd.Err())
	}
}
