package tutorial

import (
	"context"
	"encoding/json"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func startAsynq(locks *core.Client, rdb *redis.Client, ledger Ledger) (*asynq.Server, error) {
	mux := asynq.NewServeMux()
	mux.HandleFunc("charge", func(ctx context.Context, task *asynq.Task) error {
		var c Charge
		if err := json.Unmarshal(task.Payload(), &c); err != nil {
			return err
		}
		return apply(ctx, ledger, c)
	})
	config := asynq.Config{Concurrency: 10}

	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account_id"), asynqlock.WithLock(core.WithTTL(time.Minute)))
	mux.Use(mw.Wrap)
	config = mw.Configure(config)

	srv := asynq.NewServerFromRedisClient(rdb, config)
	return srv, srv.Start(mux)
}
