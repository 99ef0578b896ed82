// Command workers runs two servers of ten workers, and prints the seconds from the first job's start until
// the jobs whose keys start with "other" have ended. It also builds against the last release.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hibiken/asynq"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

const servers, workers = 2, 10

var (
	asynqAddr = flag.String("asynq", "", "the address of asynq's Redis")
	riverURL  = flag.String("river", "", "the URL of River's database")
	locksAddr = flag.String("locks", "", "the address of the locks' Redis")
	limit     = flag.Int("limit", 1, "of each lock")
	others    = flag.Int64("others", 0, "how many jobs to wait for")

	start = sync.OnceValue(time.Now)
	ended atomic.Int64
)

type job struct {
	Key  string        `json:"key"`
	Work time.Duration `json:"work"`
}

func (job) Kind() string { return "job" }

func (j job) run() error {
	began := start()
	time.Sleep(j.Work)
	if strings.HasPrefix(j.Key, "other") && ended.Add(1) == *others {
		fmt.Print(time.Since(began).Seconds())
		os.Exit(0)
	}
	return nil
}

func main() {
	flag.Parse()
	ctx := context.Background()
	for range servers {
		locks, err := core.New(redis.NewClient(&redis.Options{Addr: *locksAddr}))
		check(err)
		check(locks.Do(ctx, "first", func(context.Context) error { return nil }))
		if *asynqAddr != "" {
			serveAsynq(locks)
		} else {
			serveRiver(ctx, locks)
		}
	}
	select {}
}

func serveAsynq(locks *core.Client) {
	rdb := redis.NewClient(&redis.Options{Addr: *asynqAddr})
	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("", "key"), asynqlock.WithLock(core.WithLimit(*limit)))
	server := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{Concurrency: workers, LogLevel: asynq.FatalLevel}))
	check(server.Start(mw.Wrap(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		var j job
		check(json.Unmarshal(task.Payload(), &j))
		return j.run()
	}))))
}

func serveRiver(ctx context.Context, locks *core.Client) {
	pool, err := pgxpool.New(ctx, *riverURL+"&pool_max_conns=12")
	check(err)
	driver := riverpgxv5.New(pool)
	mw := riverlock.New(locks, driver, riverlock.ArgsField("", "key"), riverlock.WithLock(core.WithLimit(*limit)))
	config := &river.Config{
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: workers}}, Workers: river.NewWorkers(),
		Middleware: []rivertype.Middleware{mw}, FetchCooldown: 10 * time.Millisecond, Logger: slog.New(slog.DiscardHandler),
	}
	river.AddWorker(config.Workers, river.WorkFunc(func(_ context.Context, j *river.Job[job]) error { return j.Args.run() }))
	// The last release has no Configure, and its manual has the Config set as above.
	if present, ok := rivertype.Middleware(mw).(interface {
		Configure(*river.Config) *river.Config
	}); ok {
		config = present.Configure(config)
	}
	client, err := river.NewClient(driver, config)
	check(err)
	check(client.Start(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
