package demo

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/embedded"
)

// Main runs an example on the Redis that the -redis flag names, or on an
// embedded one, and exits with status 1 if it fails.
func Main(run func(ctx context.Context, out io.Writer, rdb *redis.Client) error) {
	url := flag.String("redis", "", embedded.FlagUsage)
	flag.Parse()
	ctx := context.Background()
	rdb, stop, err := embedded.Connect(ctx, *url)
	if err == nil {
		err = run(ctx, os.Stdout, rdb)
		stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}
