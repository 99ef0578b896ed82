// Command asynq runs asynq tasks that take turns on their account's lock, and
// prints who held what. It needs no server.
//
//	go run ./examples/asynq [-redis URL]
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	// A queue and a prefix of its own keep this run apart on a real server.
	name := "qlock-example-" + rand.Text()[:8]
	defer func() { _ = asynq.NewInspectorFromRedisClient(rdb).DeleteQueue(name, true) }()

	locks, err := core.New(rdb, core.WithPrefix(name))
	if err != nil {
		return err
	}
	defer locks.Close()

	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account"),
		asynqlock.WithLock(core.WithTTL(demo.TTL)))

	timeline := demo.NewRun(out)
	mux := asynq.NewServeMux()
	mux.Use(mw.Wrap)
	mux.HandleFunc("invoice", func(ctx context.Context, task *asynq.Task) error {
		var invoice demo.Invoice
		if err := json.Unmarshal(task.Payload(), &invoice); err != nil {
			return err
		}
		return timeline.Work(ctx, invoice)
	})

	client := asynq.NewClientFromRedisClient(rdb)
	for _, invoice := range demo.Invoices() {
		payload, err := json.Marshal(invoice)
		if err != nil {
			return err
		}
		if _, err := client.EnqueueContext(ctx, asynq.NewTask("invoice", payload), asynq.Queue(name)); err != nil {
			return err
		}
	}

	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{
		Concurrency: 4,
		Queues:      map[string]int{name: 1},
		LogLevel:    asynq.ErrorLevel,
	}))
	if err := srv.Start(mux); err != nil {
		return err
	}
	defer srv.Shutdown()

	return timeline.Finish(ctx)
}
