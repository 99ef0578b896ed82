// Command service parks an asynq task and a River job behind a lock, and then lets them run.
// Its arguments are a Redis address and a PostgreSQL URL.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/hibiken/asynq"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverdatabasesql"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

type charge struct{}

func (charge) Kind() string { return "charge" }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	// Well before the fallback delay, which would deliver a job that was never woken.
	time.AfterFunc(45*time.Second, func() { log.Fatal("the jobs did not run") })
	ctx := context.Background()
	rdb := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	locks := must(core.New(rdb))
	lease := must(locks.Acquire(ctx, "account:7"))
	ran := make(chan string)

	mw := asynqlock.New(locks, rdb, asynqlock.Fixed("account:7"))
	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{}))
	check(srv.Start(mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		retried, _ := asynq.GetRetryCount(ctx)
		ran <- fmt.Sprint("asynq ran attempt ", retried+1)
		return nil
	}))))
	task := must(asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("charge", nil)))

	driver := riverdatabasesql.New(must(sql.Open("pgx", os.Args[2])))
	must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[charge]) error {
		ran <- fmt.Sprint("River ran attempt ", job.Attempt)
		return nil
	}))
	riverLocks := riverlock.New(locks, driver, riverlock.Fixed("account:7"))
	client := must(river.NewClient(driver, riverLocks.Configure(&river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
		Workers: workers,
	})))
	check(client.Start(ctx))
	job := must(client.Insert(ctx, charge{}, nil)).Job

	for range time.Tick(20 * time.Millisecond) {
		task = must(asynq.NewInspectorFromRedisClient(rdb).GetTaskInfo(task.Queue, task.ID))
		job = must(client.JobGet(ctx, job.ID))
		if asynqlock.RecordOf(task).Parked && riverlock.RecordOf(job).Parked {
			break
		}
	}
	fmt.Println("parked:", must(locks.Inspect(ctx, "account:7")).Parked)
	check(lease.Release(ctx))
	fmt.Println(<-ran)
	fmt.Println(<-ran)
}
