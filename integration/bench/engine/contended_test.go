package engine

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/integration/bench/harness"
)

// 32 goroutines on 4 clients take turns on one name, and hold it for 1 ms.
func BenchmarkContended(b *testing.B) {
	onEachServer(b, func(b *testing.B, srv server) {
		r := compare(b, srv, libraries, 3, func(s *session, lib library) harness.Figures {
			return contended(s, s.clients(lib, srv, 4), 32, time.Millisecond, 4*time.Second)
		})
		b.ReportMetric(1/r.ratio("longest wait ms", slices.Min), "x-shorter-wait")
		b.ReportMetric(r.median("qlock", "Jain"), "Jain")
		b.ReportMetric(r.ratio("busy", slices.Max), "x-busiest-peer")
	})
}

// How the turns are shared among clients that have one goroutine each.
func BenchmarkTurns(b *testing.B) {
	for _, hold := range []time.Duration{0, time.Millisecond, 10 * time.Millisecond} {
		for _, clients := range []int{4, 32} {
			b.Run(fmt.Sprintf("hold=%v/clients=%d", hold, clients), func(b *testing.B) {
				srv := startServer(b)
				compare(b, srv, libraries, 1, func(s *session, lib library) harness.Figures {
					f := contended(s, s.clients(lib, srv, clients), clients, hold, time.Second)
					return harness.Figures{"turns least": f["turns least"], "turns mean": f["turns mean"], "turns most": f["turns most"]}
				})
			})
		}
	}
}

// contended has goroutines, spread over the clients, fight for one name. Waits
// that are open at the end run to their grant, and count.
func contended(s *session, locks []lockFunc, goroutines int, hold, length time.Duration) harness.Figures {
	var (
		mu             sync.Mutex // held with the lock, so a failure to get it is an overlap
		turns          = make([]float64, goroutines)
		handOffs       []float64
		busy, longest  time.Duration
		lastEnd        time.Time
		end, stallings = time.Now().Add(length), atomic.Int64{}
	)
	wait := harness.Spawn(goroutines, func(g int) {
		for asked := time.Now(); asked.Before(end); asked = time.Now() {
			if !s.turn(locks[g%len(locks)], "one", length+time.Second, func() {
				if !mu.TryLock() {
					s.Error("two holders at once")
					return
				}
				defer mu.Unlock()
				granted := time.Now()
				if longest = max(longest, granted.Sub(asked)); granted.After(end) {
					return
				}
				if !lastEnd.IsZero() {
					handOffs = append(handOffs, millis(granted.Sub(lastEnd)))
				}
				time.Sleep(hold)
				lastEnd = time.Now()
				busy += lastEnd.Sub(granted)
				turns[g]++
			}) {
				stallings.Add(1)
			}
		}
	})
	wait()

	var sum, squares float64
	for _, n := range turns {
		sum, squares = sum+n, squares+n*n
	}
	return harness.Figures{
		"longest wait ms": millis(longest), "Jain": sum * sum / (float64(goroutines) * squares), "busy": float64(busy) / float64(length),
		"hand-off p50 ms": harness.Quantile(handOffs, 0.5), "hand-off p99 ms": harness.Quantile(handOffs, 0.99), "stalls": float64(stallings.Load()),
		"turns least": slices.Min(turns), "turns mean": sum / float64(goroutines), "turns most": slices.Max(turns),
	}
}

// 1,000 goroutines wait for one lock, and each lets go at once.
func BenchmarkDrain(b *testing.B) {
	for _, clients := range []int{1, 100} {
		b.Run(fmt.Sprint("clients=", clients), func(b *testing.B) {
			onEachServer(b, func(b *testing.B, srv server) {
				r := compare(b, srv, libraries, 3, func(s *session, lib library) harness.Figures {
					return drain(s, srv, s.clients(lib, srv, clients), 1000)
				})
				b.ReportMetric(1/r.ratio("drain ms", slices.Min), "x-best-peer")
			})
		})
	}
}

func drain(s *session, srv server, locks []lockFunc, waiters int) harness.Figures {
	const deadline = 4 * time.Second
	wait := func() {}
	var stalls atomic.Int64
	var start time.Time
	var cpu float64
	s.turn(locks[0], "one", callDeadline, func() {
		wait = harness.Spawn(waiters, func(i int) {
			if !s.turn(locks[i%len(locks)], "one", deadline, func() {}) {
				stalls.Add(1)
			}
		})
		time.Sleep(time.Second / 2) // peers cannot say when all are waiting
		start, cpu = time.Now(), harness.RedisCPU(s, srv.rdb)
	})
	wait()
	return harness.Figures{"drain ms": millis(time.Since(start)), "unserved": float64(stalls.Load()), "Redis ms": (harness.RedisCPU(s, srv.rdb) - cpu) / 1000}
}
