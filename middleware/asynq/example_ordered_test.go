package asynqlock_test

import (
	"context"
	"fmt"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func applyInOrder(ctx context.Context, rdb *redis.Client) error {
	locks, err := core.New(rdb)
	if err != nil {
		return err
	}
	defer locks.Close()

	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account_id"),
		asynqlock.WithPolicy(core.PolicyOrdered))

	// The producer enqueues through the middleware.
	client := asynq.NewClientFromRedisClient(rdb)
	for n := 1; n <= 3; n++ {
		payload := fmt.Appendf(nil, `{"account_id": 7, "event": %d}`, n)
		if _, err := mw.Enqueue(ctx, client, asynq.NewTask("event", payload)); err != nil {
			return err
		}
	}

	// The worker is set up as under any other policy.
	mux := asynq.NewServeMux()
	mux.Use(mw.Wrap)
	mux.HandleFunc("event", func(_ context.Context, task *asynq.Task) error {
		fmt.Printf("applying %s\n", task.Payload())
		return nil
	})
	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{Concurrency: 10}))
	return srv.Run(mux)
}

// An account's events are applied in the order in which they were enqueued.
func Example_ordered() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()
	if err := applyInOrder(context.Background(), rdb); err != nil {
		panic(err)
	}
}
