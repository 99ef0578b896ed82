// Command hits prints how many cache hits a second its callers get, each on a key of its own. It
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
	"github.com/queuedlock/qlock/dedupe"
)

type report struct {
	ID     int
	Title  string
	Totals []float64
}

func main() {
	addr, callers := flag.String("redis", "", "the server's address"), flag.Int("callers", 1, "how many goroutines")
	flag.Parse()
	locks := core.NewInMemory()
	defer locks.Close()
	cache := dedupe.New[report](locks, redis.NewClient(&redis.Options{Addr: *addr}), strconv.FormatInt(time.Now().UnixNano(), 36))
	hits(cache, *callers, 100*time.Millisecond) // which fills the cache, and makes the connections
	const length = time.Second
	fmt.Print(float64(hits(cache, *callers, length)) / length.Seconds())
}

func hits(cache *dedupe.Cache[report], callers int, length time.Duration) int64 {
	load := func(context.Context) (report, error) {
		return report{7, "Sales by region, first quarter", []float64{1204.5, 88.25, 930, 17.75}}, nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var done atomic.Int64
	var all sync.WaitGroup
	end := time.Now().Add(length)
	for caller := range callers {
		all.Go(func() {
			for key := strconv.Itoa(caller); time.Now().Before(end); done.Add(1) {
				if _, err := cache.Get(ctx, key, load); err != nil {
					log.Fatal(err)
				}
			}
		})
	}
	all.Wait()
	return done.Load()
}
