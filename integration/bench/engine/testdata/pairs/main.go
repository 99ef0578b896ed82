// Command pairs prints how many uncontended locks a second its callers take and release. It
// uses only documented names, so that it also builds against the last release.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
)

func main() {
	addr, callers := flag.String("redis", "", "the server's address"), flag.Int("callers", 1, "how many goroutines")
	flag.Parse()
	locks, err := core.New(redis.NewClient(&redis.Options{Addr: *addr}))
	if err != nil {
		log.Fatal(err)
	}
	defer locks.Close()
	pairs(locks, *callers, 100*time.Millisecond) // which makes the connections
	const length = 500 * time.Millisecond
	fmt.Print(float64(pairs(locks, *callers, length)) / length.Seconds())
}

func pairs(locks *core.Client, callers int, length time.Duration) int64 {
	var done atomic.Int64
	var all sync.WaitGroup
	end := time.Now().Add(length)
	for caller := range callers {
		all.Go(func() {
			for name := strconv.Itoa(caller); time.Now().Before(end); done.Add(1) {
				ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
				lease, err := locks.Acquire(ctx, name)
				if err == nil {
					err = lease.Release(ctx)
				}
				if cancel(); err != nil {
					log.Fatal(err)
				}
			}
		})
	}
	all.Wait()
	return done.Load()
}
