// Command job runs one asynq task under a lock, on the Redis at its argument.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func main() {
	rdb := redis.NewClient(&redis.Options{Addr: os.Args[1]})
	locks, err := core.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "id"))
	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{}))

	done := make(chan struct{})
	if err := srv.Start(mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		defer close(done)
		info, err := locks.Inspect(ctx, "account:7")
		fmt.Println("locked:", info.Locked)
		return err
	}))); err != nil {
		log.Fatal(err)
	}
	defer srv.Shutdown()
	if _, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("bill", []byte(`{"id":7}`))); err != nil {
		log.Fatal(err)
	}
	<-done
}
