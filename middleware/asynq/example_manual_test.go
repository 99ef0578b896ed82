package asynqlock_test

import (
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func runWorker(rdb *redis.Client, syncAccount asynq.HandlerFunc) error {
	locks, err := core.New(rdb)
	if err != nil {
		return err
	}
	defer locks.Close()

	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account_id"),
		asynqlock.WithLock(core.WithTTL(time.Minute)))

	mux := asynq.NewServeMux()
	mux.Use(mw.Wrap)
	mux.Handle("account:sync", syncAccount)

	return asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{Concurrency: 10})).Run(mux)
}

var _ = runWorker // the manual quotes it
