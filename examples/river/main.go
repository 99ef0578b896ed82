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
	"log/slog"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/examples/internal/demo"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

var logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

func main() {
	postgresURL := flag.String("postgres", "", "`URL` of a PostgreSQL database, which gets a temporary schema (default: embedded SQLite)")
	redisURL := flag.String("redis", "", "`URL` of a Redis for the locks (default: they are in River's kind of database)")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *postgresURL, *redisURL); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, postgresURL, redisURL string) error {
	// A schema and a prefix of its own keep this run apart on real servers.
	name := "qlock_example_" + strings.ToLower(rand.Text()[:8])
	if postgresURL != "" {
		db, err := openPostgres(ctx, postgresURL, name)
		if err != nil {
			return err
		}
		return withLocks(ctx, out, db, redisURL, name)
	}
	db, err := openSQLite()
	if err != nil {
		return err
	}
	return withLocks(ctx, out, db, redisURL, name)
}

func withLocks[TTx any](ctx context.Context, out io.Writer, db *database[TTx], redisURL, prefix string) error {
	defer db.close()
	if err := db.migrate(ctx); err != nil {
		return err
	}
	open := func() (*core.Client, error) { return core.Open(db.locks, core.WithSlog(logger)) }
	if redisURL != "" {
		options, err := redis.ParseURL(redisURL)
		if err != nil {
			return err
		}
		rdb := redis.NewClient(options)
		defer rdb.Close()
		open = func() (*core.Client, error) { return core.New(rdb, core.WithPrefix(prefix), core.WithSlog(logger)) }
	}
	locks, err := open()
	if err != nil {
		return err
	}
	defer locks.Close()
	return work(ctx, out, db, locks)
}

func work[TTx any](ctx context.Context, out io.Writer, db *database[TTx], locks *core.Client) error {
	mw := riverlock.New(locks, db.driver, riverlock.Args(demo.Invoice.LockName), riverlock.WithLock(core.WithTTL(demo.TTL)))

	timeline := demo.NewRun(out)
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[demo.Invoice]) error {
		return timeline.Work(ctx, job.Args)
	}))
	client, err := river.NewClient(db.driver, mw.Configure(&river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4}},
		Workers: workers,
		Schema:  db.schema,
		Logger:  logger,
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
