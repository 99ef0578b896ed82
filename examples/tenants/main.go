// Command tenants enqueues hundreds of tasks for one big tenant, and then one each for a few small ones. Its
// timeline shows that the small ones do not wait for the big one. It needs no server.
//
//	go run ./examples/tenants [-redis URL]
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

const (
	big, burst = "big", 300
	work       = 200 * time.Millisecond
)

var small = []string{"ann", "bob", "cem", "dee"}

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	// A queue and a prefix of its own keep this run apart on a real server.
	name := "qlock-example-" + rand.Text()[:8]
	defer func() { _ = asynq.NewInspectorFromRedisClient(rdb).DeleteQueue(name, true) }()

	// The producer knows nothing of qlock.
	client := asynq.NewClientFromRedisClient(rdb)
	for _, tenant := range append(slices.Repeat([]string{big}, burst), small...) {
		task := asynq.NewTask("export", fmt.Appendf(nil, `{"tenant": %q}`, tenant))
		if _, err := client.EnqueueContext(ctx, task, asynq.Queue(name)); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "Enqueued %d tasks for %s, and then one each for %v. There are 3 workers.\n\n", burst, big, small)

	locks, err := core.New(rdb, core.WithPrefix(name))
	if err != nil {
		return err
	}
	defer locks.Close()

	// The big tenant may use every worker, and yet it has to take turns.
	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("", "tenant"), asynqlock.WithLock(core.WithLimit(3)))

	timeline := newTimeline()
	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{
		Concurrency: 3,
		Queues:      map[string]int{name: 1},
		LogLevel:    asynq.ErrorLevel,
	}))
	err = srv.Start(mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		lease, _ := core.FromContext(ctx)
		defer timeline.begin(lease.Name())()
		return demo.Pause(ctx, work)
	})))
	if err != nil {
		return err
	}
	defer srv.Shutdown()

	return timeline.finish(ctx, out)
}
