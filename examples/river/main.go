// Command river runs River jobs that take turns on their account's lock, and
// prints who held what. It needs no server.
//
//	go run ./examples/river [-redis URL] [-postgres URL]
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	"github.com/queuedlock/qlock/examples/internal/tempdb"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

func main() {
	postgresURL := flag.String("postgres", "", tempdb.FlagUsage)
	redisURL := flag.String("redis", "", "`URL` of a Redis for the locks (default: they are in River's database)")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *postgresURL, *redisURL); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, postgresURL, redisURL string) error {
	if postgresURL != "" {
		db, err := tempdb.Postgres(ctx, postgresURL)
		if err != nil {
			return err
		}
		return withLocks(ctx, out, db, redisURL)
	}
	db, err := tempdb.SQLite(ctx)
	if err != nil {
		return err
	}
	return withLocks(ctx, out, db, redisURL)
}

func withLocks[TTx any](ctx context.Context, out io.Writer, db *tempdb.DB[TTx], redisURL string) error {
	defer db.Close()
	logs := core.WithSlog(tempdb.Logger)
	open := func() (*core.Client, error) { return core.Open(db.Backend, logs) }
	if redisURL != "" {
		options, err := redis.ParseURL(redisURL)
		if err != nil {
			return err
		}
		rdb := redis.NewClient(options)
		defer rdb.Close()
		prefix := core.WithPrefix("qlock-example-" + rand.Text()[:8]) // which keeps this run apart on a real server
		open = func() (*core.Client, error) { return core.New(rdb, prefix, logs) }
	}
	locks, err := open()
	if err != nil {
		return err
	}
	defer locks.Close()
	return work(ctx, out, db, locks)
}

func work[TTx any](ctx context.Context, out io.Writer, db *tempdb.DB[TTx], locks *core.Client) error {
	mw := riverlock.New(locks, db.River, riverlock.Args(demo.Invoice.LockName), riverlock.WithLock(core.WithTTL(demo.TTL)))

	timeline := demo.NewRun(out)
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[demo.Invoice]) error {
		return timeline.Work(ctx, job.Args)
	}))
	client, err := river.NewClient(db.River, mw.Configure(&river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4}},
		Workers: workers,
		Logger:  tempdb.Logger,
	}))
	if err != nil {
		return err
	}

	for _, invoice := range demo.Invoices() {
		// One attempt is enough, since waiting for the lock spends none.
		if _, err := client.Insert(ctx, invoice, &river.InsertOpts{MaxAttempts: 1}); err != nil {
			return err
		}
	}
	if err := client.Start(ctx); err != nil {
		return err
	}
	defer func() { _ = client.Stop(ctx) }()

	return timeline.Finish(ctx)
}
