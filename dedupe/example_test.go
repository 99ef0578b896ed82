package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
)

type Report struct{ Title string }

func buildReport(_ context.Context, id string) (Report, error) {
	fmt.Println("building", id)
	return Report{Title: "Sales in " + id}, nil
}

// connect stands in for a program's own set-up.
func connect() (locks *core.Client, rdb *redis.Client, stop func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	if locks, err = core.New(rdb); err != nil {
		log.Fatal(err)
	}
	return locks, rdb, func() { _ = locks.Close(); _ = rdb.Close(); server.Close() }
}

func Example() {
	locks, rdb, stop := connect()
	defer stop()
	ctx := context.Background()

	reports := dedupe.New[Report](locks, rdb, "reports", dedupe.WithTTL(time.Minute))
	for range 2 {
		report, err := reports.Get(ctx, "May", func(ctx context.Context) (Report, error) {
			return buildReport(ctx, "May")
		})
		fmt.Println(report.Title, err)
	}
	// Output:
	// building May
	// Sales in May <nil>
	// Sales in May <nil>
}

func ExampleCache_Delete() {
	locks, rdb, stop := connect()
	defer stop()
	ctx := context.Background()
	prices := dedupe.New[int](locks, rdb, "prices")
	price := 10
	load := func(context.Context) (int, error) { return price, nil }
	fmt.Println(prices.Get(ctx, "tea", load))

	price = 12 // change the source first
	if err := prices.Delete(ctx, "tea"); err != nil {
		fmt.Println("the old price may still be served:", err)
	}
	fmt.Println(prices.Get(ctx, "tea", load))
	// Output:
	// 10 <nil>
	// 12 <nil>
}

func ExampleWithStaleWhileRefresh() {
	locks, rdb, stop := connect()
	defer stop()

	rates := dedupe.New[float64](locks, rdb, "rates",
		dedupe.WithTTL(time.Minute),
		dedupe.WithJitter(0.1),
		dedupe.WithEarlyRefresh(1),
		dedupe.WithStaleWhileRefresh(time.Minute),
		dedupe.WithStaleOnError(time.Hour),
	)
	fmt.Println(rates.Get(context.Background(), "EUR", func(context.Context) (float64, error) { return 1.25, nil }))
	// Output: 1.25 <nil>
}

func ExampleWithStaleOnError() {
	locks, rdb, stop := connect()
	defer stop()
	ctx := context.Background()

	// So short a TTL has run out by the next call.
	rates := dedupe.New[float64](locks, rdb, "rates", dedupe.WithTTL(time.Nanosecond), dedupe.WithStaleOnError(time.Hour))
	fmt.Println(rates.Set(ctx, "EUR", 1.25))
	fmt.Println(rates.Get(ctx, "EUR", func(context.Context) (float64, error) {
		return 0, errors.New("the bank does not answer")
	}))
	// Output:
	// <nil>
	// 1.25 <nil>
}

func ExampleWithNotFoundTTL() {
	locks, rdb, stop := connect()
	defer stop()

	users := dedupe.New[string](locks, rdb, "users", dedupe.WithNotFoundTTL(30*time.Second))
	for range 2 {
		_, err := users.Get(context.Background(), "7", func(context.Context) (string, error) {
			fmt.Println("querying")
			return "", dedupe.ErrNotFound
		})
		fmt.Println(errors.Is(err, dedupe.ErrNotFound))
	}
	// Output:
	// querying
	// true
	// true
}

type textCodec struct{}

func (textCodec) Encode(s string) ([]byte, error)    { return []byte(s), nil }
func (textCodec) Decode(data []byte) (string, error) { return string(data), nil }

func ExampleWithCodec() {
	locks, rdb, stop := connect()
	defer stop()

	pages := dedupe.New[string](locks, rdb, "pages", dedupe.WithCodec(textCodec{}))
	fmt.Println(pages.Get(context.Background(), "/", func(context.Context) (string, error) { return "<h1>Home</h1>", nil }))
	// Output: <h1>Home</h1> <nil>
}

type printer struct{}

func (printer) ObserveGet(_ context.Context, cache string, result dedupe.Result) {
	fmt.Println(cache, result)
}

func (printer) ObserveLoad(_ context.Context, cache string, _ time.Duration, err error) {
	fmt.Println(cache, "load, error:", err)
}

func ExampleWithObserver() {
	locks, rdb, stop := connect()
	defer stop()

	counts := dedupe.New[int](locks, rdb, "counts", dedupe.WithObserver(printer{}))
	for range 2 {
		_, _ = counts.Get(context.Background(), "users", func(context.Context) (int, error) { return 42, nil })
	}
	// Output:
	// counts load, error: <nil>
	// counts miss
	// counts hit
}

// A page of products takes one round trip, and one query for those that are missing.
func ExampleCache_GetMany() {
	locks := core.NewInMemory()
	defer locks.Close()
	names := dedupe.NewInMemory[string](locks, "product names")
	ctx := context.Background()
	queryNames := func(_ context.Context, ids []string) (map[string]string, error) {
		fmt.Println("querying", ids)
		return map[string]string{"1": "tea", "2": "milk"}, nil
	}

	_ = names.Set(ctx, "1", "tea")
	page, err := names.GetMany(ctx, []string{"1", "2", "3"}, func(ctx context.Context, missing []string) (map[string]string, error) {
		return queryNames(ctx, missing)
	})
	fmt.Println(page, err)
	// Output:
	// querying [2 3]
	// map[1:tea 2:milk] <nil>
}

func ExampleCache_Group() {
	locks := core.NewInMemory()
	defer locks.Close()
	reports, ctx := dedupe.NewInMemory[Report](locks, "reports"), context.Background()
	build := func(ctx context.Context) (Report, error) { return buildReport(ctx, "May") }

	for range 2 {
		acme := reports.Group("tenant:acme")
		report, err := acme.Get(ctx, "May", build)
		if err == nil {
			err = acme.DeleteAll(ctx)
		}
		fmt.Println(report.Title, err)
	}
	// Output:
	// building May
	// Sales in May <nil>
	// building May
	// Sales in May <nil>
}

func ExampleNew() {
	locks, rdb, stop := connect()
	defer stop()
	fmt.Println(monthlyReport(context.Background(), newReports(locks, rdb), "June"))
	// Output:
	// building June
	// {Sales in June} <nil>
}
