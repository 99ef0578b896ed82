// Package format1 wrote dump.txt. It ran in the integration module of commit
// c5cfc7d, and is kept to show what the dump holds. The dump never changes.
package format1

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/locktest"
	"github.com/queuedlock/qlock/internal/testserver"
)

func TestRecord(t *testing.T) {
	ctx := t.Context()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	tasks, addr := fleet.Asynq.Start(t)
	jobs, url := fleet.River.Start(t)
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	locks := locktest.Client(t, rdb, core.WithLivenessTimeout(time.Hour), core.WithLabel("released"))

	locktest.Hold(t, locks, "held", core.WithTTL(time.Hour), core.WithMetadata(map[string]string{"order": "7 & 8"}))
	id, err := locktest.Hold(t, locks, "detached", core.WithTTL(time.Hour)).Detach(ctx)
	must(err)
	locktest.Hold(t, locks, "queue")
	locktest.Wait(t, locks, "queue")
	locktest.Wait(t, locks, "queue", core.WithPriority(5))
	for _, system := range []fleet.System{tasks, jobs} {
		stop, err := system.Serve(fleet.Server{
			Workers: 1, Locks: locks, Handle: fleet.Work, Delivered: func(fleet.Job) {},
			Parking: []core.ParkOption{core.WithBackstop(time.Hour), core.WithWaitSlots(0)},
		})
		must(err)
		defer stop()
	}
	for i, job := range fleet.Series("queue", 4, 0) {
		system := []fleet.System{tasks, jobs}[i%2]
		must(system.Enqueue(ctx, job))
		testserver.Eventually(t, "it is parked", func() bool {
			status, _ := system.Status(ctx, job.Name)
			return status.State == fleet.Parked
		})
	}
	const ages = 100 * 365 * 24 * time.Hour
	cache := dedupe.New[string](locks, rdb, "reports", dedupe.WithTTL(ages), dedupe.WithNotFoundTTL(ages))
	_, err = cache.Get(ctx, "present", func(context.Context) (string, error) { return "a report", nil })
	must(err)
	_, _ = cache.Get(ctx, "missing", func(context.Context) (string, error) { return "", dedupe.ErrNotFound })

	var dump strings.Builder
	line := func(words ...string) {
		for i := range words {
			words[i] = strconv.QuoteToASCII(words[i])
		}
		dump.WriteString(strings.Join(words, " ") + "\n")
	}
	line("time", fmt.Sprint(time.Now().UnixMicro()))
	line("resume", id)
	for _, key := range slices.Sorted(slices.Values(rdb.Keys(ctx, "*").Val())) {
		if strings.HasPrefix(key, "asynq:servers") || strings.HasPrefix(key, "asynq:workers") {
			continue
		}
		switch kind := rdb.Type(ctx, key).Val(); kind {
		case "string":
			line("set", key, rdb.Get(ctx, key).Val())
		case "zset":
			for _, z := range rdb.ZRangeWithScores(ctx, key, 0, -1).Val() {
				line("zadd", key, fmt.Sprint(int64(z.Score)), z.Member.(string))
			}
		case "hash":
			for field, value := range rdb.HGetAll(ctx, key).Val() {
				line("hset", key, field, value)
			}
		case "set":
			line(append([]string{"sadd", key}, rdb.SMembers(ctx, key).Val()...)...)
		default:
			t.Fatalf("%s is a %s", key, kind)
		}
		if life := rdb.PTTL(ctx, key).Val(); life > 0 {
			line("pexpire", key, fmt.Sprint(life.Milliseconds()))
		}
	}
	conn, err := pgx.Connect(ctx, url)
	must(err)
	var rows string
	must(conn.QueryRow(ctx, "SELECT json_agg(river_job ORDER BY id)::text FROM river_job").Scan(&rows))
	line("river", rows)
	must(os.WriteFile("dump.txt", []byte(dump.String()), 0o644))
}
