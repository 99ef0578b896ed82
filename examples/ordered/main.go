// Command ordered applies the events of two accounts in the order in which they were
// enqueued, although one of them fails at first. It needs no server.
//
//	go run ./examples/ordered [-redis URL]
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	// A queue, a prefix and lock names of its own keep this run apart on a real server.
	name := "qlock-example-" + rand.Text()[:8]
	defer func() { _ = asynq.NewInspectorFromRedisClient(rdb).DeleteQueue(name, true) }()

	locks, err := core.New(rdb, core.WithPrefix(name))
	if err != nil {
		return err
	}
	defer locks.Close()

	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField(name+":", "account"),
		asynqlock.WithPolicy(core.PolicyOrdered))

	client := asynq.NewClientFromRedisClient(rdb)
	for _, event := range events {
		payload, err := json.Marshal(event)
		if err != nil {
			return err
		}
		if _, err := mw.Enqueue(ctx, client, asynq.NewTask("event", payload), asynq.Queue(name)); err != nil {
			return err
		}
	}

	books := newLedger(out)
	mux := asynq.NewServeMux()
	mux.Use(mw.Wrap)
	mux.HandleFunc("event", func(_ context.Context, task *asynq.Task) error {
		var e event
		if err := json.Unmarshal(task.Payload(), &e); err != nil {
			return err
		}
		return books.apply(e)
	})

	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{
		Concurrency: 4,
		Queues:      map[string]int{name: 1},
		LogLevel:    asynq.ErrorLevel,
		// By default a retry takes 15 s or more.
		RetryDelayFunc:           func(int, error, *asynq.Task) time.Duration { return 2 * time.Second },
		DelayedTaskCheckInterval: 100 * time.Millisecond,
	}))
	if err := srv.Start(mux); err != nil {
		return err
	}
	defer srv.Shutdown()

	return books.finish(ctx)
}
