package core_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

func ExampleNew() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer rdb.Close()

	locks, err := core.New(rdb, core.WithLabel("billing"))
	if err != nil {
		panic(err)
	}
	defer locks.Close()

	fmt.Println(locks.Identity().Label)
	// Output: billing
}

func ExampleClient_Do() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	err := locks.Do(ctx, "account:7", func(ctx context.Context) error {
		lease, _ := core.FromContext(ctx)
		return chargeFenced(ctx, lease.Token())
	}, core.WithTTL(time.Minute))

	fmt.Println(err)
	// Output:
	// charged
	// <nil>
}

func chargeFenced(ctx context.Context, _ int64) error { return charge(ctx) }

func charge(ctx context.Context) error {
	fmt.Println("charged")
	return ctx.Err()
}

func ExampleClient_TryAcquire() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	lease, _ := locks.Acquire(ctx, "report", core.WithTTL(time.Hour))
	defer lease.Release(ctx)

	_, err := locks.TryAcquire(ctx, "report")
	if busy, ok := errors.AsType[*core.BusyError](err); ok {
		fmt.Println(busy.Holder.TimeLeft.Round(time.Hour), "left,", busy.Ahead, "waiting")
	}
	// Output: 1h0m0s left, 0 waiting
}

func ExampleWithTTL() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	err := locks.Do(ctx, "import", func(ctx context.Context) error {
		<-ctx.Done() // the work takes too long
		return ctx.Err()
	}, core.WithTTL(50*time.Millisecond))

	fmt.Println(errors.Is(err, core.ErrExpired))
	// Output: true
}

func ExampleLease_Extend() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	lease, _ := locks.Acquire(ctx, "import", core.WithTTL(time.Minute))
	defer lease.Release(ctx)
	_ = lease.Extend(ctx, 30*time.Second)

	info, _ := locks.Inspect(ctx, "import")
	fmt.Println(info.Holder.TTL)
	// Output: 1m30s
}

func ExampleWithLimit() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	for _, gigabytes := range []int{8, 6, 4} {
		_, err := locks.TryAcquire(ctx, "gpu-memory", core.WithLimit(16), core.WithWeight(gigabytes))
		fmt.Println(gigabytes, err == nil)
	}
	// Output:
	// 8 true
	// 6 true
	// 4 false
}

func ExampleShared() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	_, firstReader := locks.TryAcquire(ctx, "catalog", core.Shared())
	_, secondReader := locks.TryAcquire(ctx, "catalog", core.Shared())
	_, writer := locks.TryAcquire(ctx, "catalog")

	fmt.Println(firstReader, secondReader, errors.Is(writer, core.ErrBusy))
	// Output: <nil> <nil> true
}

// lineUp holds "printer" while one waiter per option joins its line, and then
// prints the line.
func lineUp(opts ...core.Option) {
	queued := make(chan struct{})
	locks, ctx := core.NewInMemory(core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventQueued {
			queued <- struct{}{}
		}
	}))), context.Background()
	defer locks.Close()

	_, _ = locks.Acquire(ctx, "printer")
	for _, opt := range opts {
		go func() { _, _ = locks.Acquire(ctx, "printer", opt) }()
		<-queued
	}
	for waiter, err := range locks.Line(ctx, "printer") {
		if err != nil {
			break
		}
		fmt.Println(waiter.Position, waiter.State, "with priority", waiter.Priority)
	}
}

func ExampleWithPriority() {
	lineUp(core.WithPriority(0), core.WithPriority(10))
	// Output:
	// 1 waiting with priority 10
	// 2 waiting with priority 0
}

func ExampleWithRandomOrder() {
	// Either of the two may end up first.
	lineUp(core.WithRandomOrder(), core.WithRandomOrder())
	// Output:
	// 1 waiting with priority 0
	// 2 waiting with priority 0
}

func ExampleWithMaxWaiters() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	_, _ = locks.Acquire(ctx, "printer")
	_, err := locks.Acquire(ctx, "printer", core.WithMaxWaiters(0))

	fmt.Println(errors.Is(err, core.ErrQueueFull))
	// Output: true
}

func ExampleClient_AcquireAll() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	lease, err := locks.AcquireAll(ctx, []string{"account:9", "account:7"})
	if err != nil {
		return
	}
	defer lease.Release(ctx)

	fmt.Println(lease.TokenFor("account:7") > 0, lease.TokenFor("account:9") > 0)
	// Output: true true
}

func ExampleWithReentry() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	_ = locks.Do(ctx, "account:7", func(ctx context.Context) error {
		fmt.Println(locks.Do(ctx, "account:7", charge))
		return locks.Do(ctx, "account:7", charge, core.WithReentry(core.ReentryPass))
	})
	// Output:
	// qlock: lock is already held by this context: "account:7"
	// charged
}

func ExampleLease_Detach() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()

	lease, _ := locks.Acquire(ctx, "deploy", core.WithTTL(time.Hour))
	id, _ := lease.Detach(ctx)

	// Later, in any process that was given the id:
	resumed, _ := locks.Resume(ctx, "deploy", id)
	fmt.Println(resumed.Token() == lease.Token(), resumed.Release(ctx))
	// Output: true <nil>
}

func ExampleClient_Campaign() {
	// The first winner waits out one liveness timeout, kept short here.
	locks, ctx := core.NewInMemory(core.WithLivenessTimeout(time.Second)), context.Background()
	defer locks.Close()

	term, err := locks.Campaign(ctx, "scheduler", core.WithMetadata(map[string]string{"addr": "web-1:8080"}))
	if err != nil {
		return
	}
	defer term.Resign(ctx)

	for leader, err := range locks.WatchLeader(ctx, "scheduler") {
		if err == nil && leader != nil {
			fmt.Println(leader.Metadata["addr"])
			break
		}
	}
	// Output: web-1:8080
}

func ExampleClient_Locks() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()
	_, _ = locks.Acquire(ctx, "account:7", core.WithMetadata(map[string]string{"task": "invoice"}))

	for lock, err := range locks.Locks(ctx, "account:") {
		if err != nil {
			break
		}
		fmt.Println(lock.Name, lock.Holder.Metadata["task"], lock.Queued())
	}
	// Output: account:7 invoice false
}

func ExampleClient_Clients() {
	locks, ctx := core.NewInMemory(core.WithLabel("billing")), context.Background()
	defer locks.Close()
	_, _ = locks.Acquire(ctx, "account:7")

	clients, _ := locks.Clients(ctx, "")
	fmt.Println(clients[0].Client.Label, clients[0].Holding, clients[0].Zombie)
	// Output: billing 1 false
}

func ExampleClient_ForceUnlock() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()
	lease, _ := locks.Acquire(ctx, "account:7")

	evicted, _ := locks.ForceUnlock(ctx, "account:7")
	<-lease.Context().Done()
	fmt.Println(evicted, errors.Is(context.Cause(lease.Context()), core.ErrLost))
	// Output: 1 true
}

func ExampleObserver() {
	locks := core.NewInMemory(core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		fmt.Println(e.Kind, e.Name)
	})))
	defer locks.Close()

	_ = locks.Do(context.Background(), "account:7", charge)
	// Output:
	// acquired account:7
	// charged
	// released account:7
}

// channelQueue is the smallest job system: waking a job delivers it.
type channelQueue chan string

func (q channelQueue) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	for _, job := range jobs {
		q <- job.ID // a real one first checks that the job still has job.Marker
	}
	return make([]jobdriver.WakeResult, len(jobs)), nil
}

func ExampleParker() {
	locks, ctx := core.NewInMemory(), context.Background()
	defer locks.Close()
	queue := make(channelQueue, 1)
	parker, _ := locks.NewParker("my-queue", queue, core.WithWaitSlots(0))
	work := func(id string) {
		err := parker.Do(ctx, "account:7", jobdriver.Delivery{Job: jobdriver.Job{ID: id}}, charge)
		if _, ok := errors.AsType[*core.PutBack](err); ok {
			fmt.Println("job", id, "is parked")
		}
	}

	lease, _ := locks.Acquire(ctx, "account:7")
	work("42")
	_ = lease.Release(ctx)
	work(<-queue)
	// Output:
	// job 42 is parked
	// charged
}
