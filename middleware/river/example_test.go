package riverlock_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

type TransferArgs struct {
	AccountID int64 `json:"account_id"`
}

func (TransferArgs) Kind() string { return "transfer" }

func (a TransferArgs) LockName() string { return fmt.Sprint("account:", a.AccountID) }

type ExportArgs struct {
	Tenant string `json:"tenant"`
}

func (ExportArgs) Kind() string { return "export" }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func Example() {
	ctx := context.Background()
	db := must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	driver := riversqlite.New(db) // or riverpgxv5.New(pool)
	must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))

	locks := core.NewInMemory() // or core.New(rdb), for more than one process
	defer locks.Close()

	done := make(chan struct{})
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(ctx context.Context, job *river.Job[TransferArgs]) error {
		defer close(done)
		_, locked := core.FromContext(ctx)
		fmt.Printf("transfer on account %d, locked: %t\n", job.Args.AccountID, locked)
		return nil
	}))

	mw := riverlock.New(locks, driver, riverlock.ArgsField("account:", "account_id"),
		riverlock.WithLock(core.WithTTL(time.Minute)))

	client, err := river.NewClient(driver, mw.Configure(&river.Config{
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 10}},
		Workers: workers,
	}))
	if err != nil {
		panic(err)
	}

	must(client.Insert(ctx, TransferArgs{AccountID: 7}, nil))
	if err := client.Start(ctx); err != nil {
		panic(err)
	}
	<-done
	if err := client.Stop(ctx); err != nil {
		panic(err)
	}
	// Output: transfer on account 7, locked: true
}

func ExampleArgs() {
	key := riverlock.FirstOf(
		riverlock.Args(TransferArgs.LockName),
		riverlock.Args(func(a ExportArgs) string { return "exports:" + a.Tenant }),
	)

	for _, job := range []*rivertype.JobRow{
		{Kind: "transfer", EncodedArgs: []byte(`{"account_id": 7}`)},
		{Kind: "export", EncodedArgs: []byte(`{"tenant": "acme"}`)},
		{Kind: "email", EncodedArgs: []byte(`{}`)},
	} {
		fmt.Printf("%s: %q\n", job.Kind, must(key(context.Background(), job)))
	}
	// Output:
	// transfer: "account:7"
	// export: "exports:acme"
	// email: ""
}

// Each kind of job has a lock of its own, and exports get a shorter TTL.
func ExampleWithLockFunc() {
	db := must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	driver := riversqlite.New(db)
	locks := core.NewInMemory()
	defer locks.Close()

	mw := riverlock.New(locks, driver, riverlock.JobKind(),
		riverlock.WithLock(core.WithTTL(time.Hour)),
		riverlock.WithLockFunc(func(_ context.Context, job *rivertype.JobRow) ([]core.Option, error) {
			if job.Kind == "export" {
				return []core.Option{core.WithTTL(200 * time.Millisecond)}, nil
			}
			return nil, nil
		}))

	err := mw.Work(context.Background(), &rivertype.JobRow{ID: 1, Kind: "export"}, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	fmt.Println("expired:", errors.Is(err, core.ErrExpired))
	// Output: expired: true
}

// An account's transfers run in the order in which they were inserted. This client
// only inserts. One that works the jobs has Queues and Workers too.
func Example_ordered() {
	ctx := context.Background()
	db := must(sql.Open("sqlite", ":memory:"))
	defer db.Close()
	db.SetMaxOpenConns(1)
	driver := riversqlite.New(db)
	must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
	locks := core.NewInMemory()
	defer locks.Close()

	mw := riverlock.New(locks, driver, riverlock.Args(TransferArgs.LockName),
		riverlock.WithPolicy(core.PolicyOrdered))
	if err := mw.CreateOrderIndexes(ctx); err != nil {
		panic(err)
	}

	client, err := river.NewClient(driver, mw.Configure(&river.Config{}))
	if err != nil {
		panic(err)
	}
	_, err = client.Insert(ctx, TransferArgs{AccountID: 7}, nil)
	if err != nil {
		panic(err)
	}
}
