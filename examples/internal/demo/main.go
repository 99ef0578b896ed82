package demo

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/examples/internal/embedded"
)

// Example is the body of an example program.
type Example func(ctx context.Context, out io.Writer, rdb *redis.Client) error

// Main runs an example on the Redis that the -redis flag names, and exits with
// status 1 if it fails.
func Main(example Example) {
	url := flag.String("redis", "", embedded.FlagUsage)
	flag.Parse()
	if err := On(context.Background(), *url, os.Stdout, example); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

// On runs an example on the Redis at url, or on an embedded one if url is empty.
func On(ctx context.Context, url string, out io.Writer, example Example) error {
	rdb, stop, err := embedded.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer stop()
	return example(ctx, out, rdb)
}
