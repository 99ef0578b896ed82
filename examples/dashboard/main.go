// Command dashboard serves the dashboard over a small shop's worth of live
// traffic: parked jobs, a semaphore, readers and a long hold. It needs no server.
//
//	go run ./examples/dashboard [-port N] [-redis URL]
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"io"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
	"github.com/queuedlock/qlock/examples/internal/demo"
)

var port = flag.Int("port", 0, "the loopback port to listen on (default: a free one)")

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	prefix := "qlock-example-" + rand.Text()[:4]
	var clients []*core.Client
	for _, label := range []string{"admin", "billing", "web"} {
		locks, err := core.New(rdb, core.WithPrefix(prefix), core.WithLabel(label))
		if err != nil {
			return err
		}
		defer locks.Close()
		clients = append(clients, locks)
	}
	admin, billing, web := clients[0], clients[1], clients[2]

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return invoice(ctx, billing) })
	group.Go(func() error { shop(ctx, web); return nil })
	group.Go(func() error {
		return demo.Serve(ctx, out, *port, "/locks", dashboard.New(admin, dashboard.WithUnlock()))
	})
	return group.Wait()
}
