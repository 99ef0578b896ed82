package web

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
)

// samples holds each round's figures, by unit.
type samples map[string][]float64

func (s samples) add(unit string, value float64) { s[unit] = append(s[unit], value) }

func (s samples) report(b *testing.B) {
	b.ReportMetric(0, "ns/op") // the time of all rounds together says nothing
	for unit, values := range s {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

// together starts n calls at once, and returns how long it was until the last ended.
func together(n int, call func(i int)) time.Duration {
	var ready, done sync.WaitGroup
	start := make(chan struct{})
	ready.Add(n)
	for i := range n {
		done.Go(func() {
			ready.Done()
			<-start
			call(i)
		})
	}
	ready.Wait()
	began := time.Now()
	close(start)
	done.Wait()
	return time.Since(began)
}

func newLocks(b *testing.B, rdb *redis.Client) *core.Client {
	locks, err := core.New(rdb)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = locks.Close() })
	return locks
}

// newRedsync returns mutexes with redsync's own retry delay, and enough tries
// that no caller gives up.
func newRedsync(rdb *redis.Client) func(name string) *redsync.Mutex {
	rs := redsync.New(goredis.NewPool(rdb))
	return func(name string) *redsync.Mutex { return rs.NewMutex(name, redsync.WithTries(1000)) }
}
