package redisstore

import (
	"strconv"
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

// twins is one lock, under the script and under the rules in Go.
type twins struct {
	rdb    *redis.Client
	memory *queue.Memory
}

// newTwins returns a lock that is held. The functions apply an operation to both, and return its place.
// join takes a job whose group comes before a dot.
func newTwins(t *testing.T) (_ twins, do func(store.LockOp) string, join func(id string) string) {
	rdb := testserver.StartRedis(t).Client(t)
	rig, memory := storetest.NewRig(t, opener(rdb)), queue.NewMemory()
	do = func(op store.LockOp) string {
		inGo, _ := queue.Apply(memory, op, queue.Moment{Now: rig.Now()})
		expect.Equal(t, "the script's place", rig.Do(op).Place, inGo.Place)
		return inGo.Place
	}
	do(mutex("m", "holder"))
	return twins{rdb, memory}, do, func(id string) string {
		group, _, _ := strings.Cut(id, ".")
		op := mutex("m", id)
		op.Job, op.About, op.Liveness = id, store.WithGroup("", group), time.Hour
		return do(op)
	}
}

func TestALineThatRunsOutOfRoundsGoesByArrivalUntilItIsEmpty(t *testing.T) {
	lock, do, join := newTwins(t)
	rdb, memory := lock.rdb, lock.memory
	join("a.1")

	header := memory.Header()
	header.Arrivals = 900_000_000_000
	memory.SetHeader(header)
	stored := rdb.ZRange(t.Context(), "p1:l:m", 0, 0).Val()[0]
	fields := strings.Split(stored, " ")
	fields[2] = "900000000000"
	rdb.ZAdd(t.Context(), "p1:l:m", redis.Z{Member: strings.Join(fields, " ")})
	rdb.ZRem(t.Context(), "p1:l:m", stored)

	expect.Equal(t, "place", join("a.2"), "100900000000001")
	expect.Equal(t, "place", join("b.1"), "100900000000002")
	for _, id := range []string{"a.1", "a.2", "b.1"} {
		do(store.Release{Lock: "m", ID: id})
	}
	expect.Equal(t, "place", join("a.3"), "100000000000001")
	expect.Equal(t, "place", join("a.4"), "100000000001000")
}

func TestMoreGroupsThanARoundHoldsSpillIntoTheNext(t *testing.T) {
	_, _, join := newTwins(t)
	for _, id := range []string{"a.1", "a.2", "a.3", "a.4"} {
		join(id)
	}
	for i := range 998 {
		join(strconv.Itoa(i) + ".1")
	}
	expect.Equal(t, "the last place of the round", join("b.1"), "100000000001999")
	expect.Equal(t, "the place behind a.3", join("c.1"), "100000000002001")
}
