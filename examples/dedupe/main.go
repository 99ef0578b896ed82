// Command dedupe has many callers on several clients ask for one slow report at
// once, and counts how often it is built.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/examples/internal/demo"
)

const (
	clients = 4
	callers = 200
)

type report struct{ Total int }

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	// Each cache has a lock client of its own, as separate processes would.
	caches := make([]*dedupe.Cache[report], clients)
	for i := range caches {
		locks, err := core.New(rdb)
		if err != nil {
			return err
		}
		defer locks.Close()
		// The embedded Redis is slow, and should not be taken for one that is down.
		caches[i] = dedupe.New[report](locks, rdb, "example", dedupe.WithTTL(time.Minute), dedupe.WithRedisTimeout(10*time.Second))
	}

	var loads atomic.Int64
	build := func(ctx context.Context) (report, error) {
		loads.Add(1)
		time.Sleep(100 * time.Millisecond)
		return report{Total: 42}, ctx.Err()
	}
	key := rand.Text() // so that an earlier run's report is not found
	rush := func(title string) error {
		began := time.Now()
		var gets errgroup.Group
		for i := range callers {
			gets.Go(func() error {
				_, err := caches[i%clients].Get(ctx, key, build)
				return err
			})
		}
		if err := gets.Wait(); err != nil {
			return err
		}
		fmt.Fprintf(out, "%-13s loads: %d, all served in %v\n", title, loads.Swap(0), time.Since(began).Round(time.Millisecond))
		return nil
	}

	fmt.Fprintf(out, "%d callers on %d clients ask for a report that takes 100ms to build\n", callers, clients)
	if err := rush("cold cache"); err != nil {
		return err
	}
	if err := rush("warm cache"); err != nil {
		return err
	}
	if err := caches[0].Delete(ctx, key); err != nil {
		return err
	}
	return rush("after Delete")
}
