package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Callers arrive at a steady rate, each with a deadline of a second and 1 ms of work
// under one lock. With QLOCK_CHARTS set to a directory, the figures are drawn there.
func BenchmarkFlood(b *testing.B) {
	rates := []int{500, 1_000, 2_000, 5_000, 10_000, 20_000}
	var curves []curve
	for _, variant := range []struct {
		name string
		opts []core.Option
	}{{"no bound", nil}, {"WithMaxWaiters(100)", []core.Option{core.WithMaxWaiters(100)}}} {
		b.Run(variant.name, func(b *testing.B) {
			srv := startServer(b)
			r := compare(b, srv, sizes(rates...), 1, func(s *session, rate library) harness.Figures {
				return flood(s, srv, rate.size(), variant.opts)
			})
			c := curve{name: variant.name}
			for _, rate := range r.names {
				c.values = append(c.values, r.median(rate, "turns/s"))
			}
			curves = append(curves, c)
			b.ReportMetric(r.median("20000", "turns/s")/r.median("1000", "turns/s"), "x-unloaded")
		})
	}
	saveChart(b, "overload.svg", lineChart("Turns a second on one lock, by arrivals a second", rates, curves))
}

func flood(s *session, srv server, rate int, opts []core.Option) harness.Figures {
	const warmUp, length = 2 * time.Second, 3 * time.Second
	locks := harness.NewLocks(s, s.redis(srv.addr))
	var turns, othersFailed atomic.Int64
	var callers sync.WaitGroup
	start := time.Now()
	call := func(name string, work time.Duration, opts ...core.Option) error {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		return locks.Do(ctx, name, func(ctx context.Context) error { time.Sleep(work); return ctx.Err() }, opts...)
	}
	var otherWaits []float64
	callers.Go(func() {
		for ; time.Since(start) < warmUp+length; time.Sleep(10 * time.Millisecond) {
			asked := time.Now()
			if call("other", 0) != nil {
				othersFailed.Add(1)
			}
			otherWaits = append(otherWaits, millis(time.Since(asked)))
		}
	})
	for arrived := 0; time.Since(start) < warmUp+length; time.Sleep(time.Millisecond) {
		for ; arrived < int(time.Since(start).Seconds()*float64(rate)); arrived++ {
			callers.Go(func() {
				if call("hot", time.Millisecond, opts...) == nil && time.Since(start) > warmUp && time.Since(start) < warmUp+length {
					turns.Add(1)
				}
			})
		}
	}
	callers.Wait()
	return harness.Figures{
		"turns/s": float64(turns.Load()) / length.Seconds(), "others failed": float64(othersFailed.Load()), "others p99 ms": harness.Quantile(otherWaits, 0.99),
	}
}

// One client has 200 leases, and more callers for another lock than it lets wait. It
// is closed after two liveness timeouts.
func BenchmarkTooManyWaiters(b *testing.B) {
	for liveness, callers := range map[time.Duration]int{10 * time.Second: 80_000, time.Second: 8_000} {
		b.Run(fmt.Sprint("liveness=", liveness), func(b *testing.B) {
			harness.Loop(b, func() harness.Figures { return tooManyWaiters(b, liveness, callers) }).ReportMeans(b)
		})
	}
}

func tooManyWaiters(b *testing.B, liveness time.Duration, callers int) harness.Figures {
	redis := testserver.StartRedis(b)
	locks, other := harness.NewLocks(b, redis.Client(b), core.WithLivenessTimeout(liveness)), harness.NewLocks(b, redis.Client(b))
	_, err := other.Acquire(b.Context(), "hot")
	harness.Check(b, err)
	leases := make([]*core.Lease, 200)
	for i := range leases {
		leases[i], err = locks.Acquire(b.Context(), fmt.Sprint(i))
		harness.Check(b, err)
	}
	var refused atomic.Int64
	defer harness.Spawn(callers, func(int) {
		if _, err := locks.Acquire(b.Context(), "hot"); errors.Is(err, core.ErrQueueFull) {
			refused.Add(1)
		}
	})()
	time.Sleep(2 * liveness)
	waiting := func() float64 {
		info, err := other.Inspect(b.Context(), "hot")
		harness.Check(b, err)
		return float64(info.Waiting)
	}
	f := harness.Figures{"leases-lost": 0, "waiting": waiting(), "refused": float64(refused.Load())}
	for _, lease := range leases {
		if lease.Context().Err() != nil {
			f["leases-lost"]++
		}
	}
	start := time.Now()
	harness.Check(b, locks.Close())
	f["close-ms"], f["left-after-close"] = millis(time.Since(start)), waiting()
	return f
}

// 5,000 names have 5 parked jobs each, behind holders that stay.
func BenchmarkIdleLocks(b *testing.B) {
	const names, span = 5_000, 30 * time.Second
	redis := testserver.StartRedis(b)
	rdb := redis.Client(b)
	// The holders' renewals are a cost of their own, which BenchmarkManyLeases measures.
	holders := harness.NewLocks(b, redis.Client(b), core.WithLivenessTimeout(time.Hour))
	parker, err := harness.NewLocks(b, redis.Client(b)).NewParker("jobs", make(wokenJobs), core.WithWaitSlots(0))
	harness.Check(b, err)
	for i := range names {
		_, err := holders.Acquire(b.Context(), fmt.Sprint(i))
		harness.Check(b, err)
		for job := range 5 {
			err := parker.Do(b.Context(), fmt.Sprint(i), jobdriver.Delivery{Job: jobdriver.Job{ID: fmt.Sprint(i, "-", job)}}, func(context.Context) error { return nil })
			if !errors.As(err, new(*jobdriver.PutBack)) {
				b.Fatal("the job was not parked: ", err)
			}
		}
	}
	time.Sleep(span)
	harness.Check(b, rdb.ConfigResetStat(b.Context()).Err())
	cpu := harness.RedisCPU(b, rdb)
	time.Sleep(span)
	commands, _ := harness.RedisCommands(b, rdb)
	b.ReportMetric(commands/span.Seconds(), "commands/s")
	b.ReportMetric((harness.RedisCPU(b, rdb)-cpu)/float64(span.Microseconds())*100, "%-of-a-core")
	b.ReportMetric(0, "ns/op")
}
