package asynqlock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

// connect stands in for a program's own Redis.
func connect() (rdb *redis.Client, disconnect func()) {
	server, err := miniredis.Run()
	if err != nil {
		panic(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() { _ = rdb.Close(); server.Close() }
}

func Example() {
	rdb, disconnect := connect()
	defer disconnect()

	locks, err := core.New(rdb)
	if err != nil {
		panic(err)
	}
	defer locks.Close()

	done := make(chan struct{})
	syncAccount := func(ctx context.Context, task *asynq.Task) error {
		defer close(done)
		_, locked := core.FromContext(ctx)
		fmt.Printf("syncing %s, locked: %t\n", task.Payload(), locked)
		return nil
	}

	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("account:", "account_id"),
		asynqlock.WithLock(core.WithTTL(time.Minute)))

	mux := asynq.NewServeMux()
	mux.Use(mw.Wrap)
	mux.HandleFunc("account:sync", syncAccount)

	srv := asynq.NewServerFromRedisClient(rdb, mw.Configure(asynq.Config{Concurrency: 10}))
	if err := srv.Start(mux); err != nil {
		panic(err)
	}
	defer srv.Shutdown()

	task := asynq.NewTask("account:sync", []byte(`{"account_id": 7}`))
	if _, err := asynq.NewClientFromRedisClient(rdb).Enqueue(task); err != nil {
		panic(err)
	}
	<-done
	// Output: syncing {"account_id": 7}, locked: true
}

func ExamplePayloadField() {
	key := asynqlock.PayloadField("account:", "id")
	for _, payload := range []string{`{"id": 7}`, `{"id": "7"}`, `{}`} {
		fmt.Println(key(context.Background(), asynq.NewTask("sync", []byte(payload))))
	}
	// Output:
	// account:7 <nil>
	// account:7 <nil>
	//  payload of "sync": field "id": missing
}

// Each type of task has a lock of its own. Two exports may run at once, and one
// task of any other type.
func ExampleWithLockFunc() {
	rdb, disconnect := connect()
	defer disconnect()
	locks := core.NewInMemory()
	defer locks.Close()

	mw := asynqlock.New(locks, rdb, asynqlock.TaskType(),
		asynqlock.WithLockFunc(func(_ context.Context, task *asynq.Task) ([]core.Option, error) {
			if task.Type() == "export" {
				return []core.Option{core.WithLimit(2), core.WithTTL(time.Hour)}, nil
			}
			return nil, nil
		}))

	handler := mw.Wrap(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		second, err := locks.TryAcquire(context.Background(), task.Type(), core.WithLimit(2))
		fmt.Printf("%s: room for another: %t\n", task.Type(), err == nil)
		if err != nil {
			return nil //nolint:nilerr // a busy lock is the answer
		}
		return second.Release(context.Background())
	}))
	for _, kind := range []string{"export", "import"} {
		if err := handler.ProcessTask(context.Background(), asynq.NewTask(kind, nil)); err != nil {
			panic(err)
		}
	}
	// Output:
	// export: room for another: true
	// import: room for another: false
}

// A refresh is pointless while another is under way.
func ExampleWithPolicy() {
	ctx := context.Background()
	rdb, disconnect := connect()
	defer disconnect()
	locks := core.NewInMemory()
	defer locks.Close()

	mw := asynqlock.New(locks, rdb, asynqlock.TaskType(), asynqlock.WithPolicy(core.PolicySkip))
	handler := mw.Wrap(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		return errors.New("ran")
	}))

	refresh := asynq.NewTask("refresh", nil)
	fmt.Println("while busy:", locks.Do(ctx, "refresh", func(context.Context) error {
		return handler.ProcessTask(ctx, refresh)
	}))
	fmt.Println("while free:", handler.ProcessTask(ctx, refresh))
	// Output:
	// while busy: <nil>
	// while free: ran
}

// Middleware further out sees each put-back as an error, which it can recognise.
func ExampleMiddleware_Wrap() {
	logFailures := func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			err := next.ProcessTask(ctx, task)
			if _, putBack := errors.AsType[*core.PutBack](err); err != nil && !putBack {
				log.Printf("%q failed: %v", task.Type(), err)
			}
			return err
		})
	}
	mux := asynq.NewServeMux()
	mux.Use(logFailures) // before the lock middleware
}

// asynq lists parked tasks among those that wait for a retry.
func ExampleRecordOf() {
	rdb, disconnect := connect()
	defer disconnect()
	tasks, _ := asynq.NewInspectorFromRedisClient(rdb).ListRetryTasks("default")

	for _, info := range tasks {
		if record := asynqlock.RecordOf(info); record.Parked {
			fmt.Printf("%s waits for %q\n", info.ID, record.Lock)
		} else {
			fmt.Printf("%s failed: %s\n", info.ID, record.LastErr)
		}
	}
}

// A document is indexed once, 30 seconds after the last of a burst of edits.
func ExampleMiddleware_Enqueue_debounce() {
	ctx := context.Background()
	rdb, disconnect := connect()
	defer disconnect()
	locks := core.NewInMemory()
	defer locks.Close()
	client := asynq.NewClientFromRedisClient(rdb)

	mw := asynqlock.New(locks, rdb, asynqlock.PayloadField("document:", "id"),
		asynqlock.WithPolicy(core.PolicyLatest))

	task := asynq.NewTask("reindex", []byte(`{"id": 7}`))
	_, err := mw.Enqueue(ctx, client, task, asynq.ProcessIn(30*time.Second))
	if err != nil {
		panic(err)
	}
}
