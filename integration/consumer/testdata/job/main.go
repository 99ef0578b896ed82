package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func main() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})
	locks, err := core.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()

	// A task with {"account_id": 7} runs under the lock "account:7", for at most a minute.
	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account_id"),
		asynqlock.WithLock(core.WithTTL(time.Minute)))

	mux := asynq.NewServeMux()
	mux.Use(mw.Wrap)
	mux.HandleFunc("account:sync", func(ctx context.Context, _ *asynq.Task) error {
		lease, _ := core.FromContext(ctx)
		log.Printf("syncing under the lock %s", lease.Name())
		return nil
	})

	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{Concurrency: 10}))
	if err := srv.Run(mux); err != nil {
		log.Print(err)
	}
}
