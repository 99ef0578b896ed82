package redisstore

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestALineThatRunsOutOfRoundsGoesByArrivalUntilItIsEmpty(t *testing.T) {
	rdb := testserver.StartRedis(t).Client(t)
	rig, memory := storetest.NewRig(t, opener(rdb)), queue.NewMemory()
	do := func(op store.LockOp) string {
		inGo, _ := queue.Apply(memory, op, queue.Moment{Now: rig.Now()})
		expect.Equal(t, "the script's place", rig.Do(op).Place, inGo.Place)
		return inGo.Place
	}
	join := func(id string) string {
		op := mutex("m", id)
		op.Job, op.About, op.Liveness = id, store.WithGroup("", id[:1]), time.Hour
		return do(op)
	}
	do(mutex("m", "holder"))
	join("a1")

	header := memory.Header()
	header.Arrivals = 900_000_000_000
	memory.SetHeader(header)
	stored := rdb.ZRange(t.Context(), "p1:l:m", 0, 0).Val()[0]
	fields := strings.Split(stored, " ")
	fields[2] = "900000000000"
	rdb.ZAdd(t.Context(), "p1:l:m", redis.Z{Member: strings.Join(fields, " ")})
	rdb.ZRem(t.Context(), "p1:l:m", stored)

	expect.Equal(t, "place", join("a2"), "100900000000001")
	expect.Equal(t, "place", join("b1"), "100900000000002")
	for _, id := range []string{"a1", "a2", "b1"} {
		do(store.Release{Lock: "m", ID: id})
	}
	expect.Equal(t, "place", join("a3"), "100000000000001")
	expect.Equal(t, "place", join("a4"), "100000000001000")
}
