package engine

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/queuedlock/qlock/integration/bench/harness"
)

const pairsPerSecond = "pairs/s"

// Each goroutine acquires and releases a name of its own, as fast as it can.
// With QLOCK_CHARTS set to a directory, the loopback figures are drawn there.
func BenchmarkUncontended(b *testing.B) {
	var panels []panel
	for _, goroutines := range []int{64, 1} {
		b.Run(fmt.Sprint("goroutines=", goroutines), func(b *testing.B) {
			onEachServer(b, func(b *testing.B, srv server) {
				r := compare(b, srv, append(slices.Clone(libraries), floor), 11, func(s *session, lib library) harness.Figures {
					return uncontended(s, srv, s.clients(lib, srv, 1)[0], goroutines, time.Second/4)
				})
				b.ReportMetric(r.ratio(pairsPerSecond, slices.Max), "x-best-peer")
				b.ReportMetric(r.median("qlock", pairsPerSecond)/r.median("redsync", pairsPerSecond), "x-redsync")
				if strings.HasSuffix(b.Name(), "loopback") {
					panels = append(panels, panel{fmt.Sprintf("Acquire-release pairs a second, %d at a time", goroutines), r})
				}
			})
		})
	}
	saveChart(b, "throughput.svg", chart(panels, pairsPerSecond))
}

func uncontended(s *session, srv server, lock lockFunc, goroutines int, length time.Duration) harness.Figures {
	var pairs, stalls atomic.Int64
	run := func(length time.Duration) {
		end := time.Now().Add(length)
		wait := harness.Spawn(goroutines, func(g int) {
			for name := "lock" + strconv.Itoa(g); time.Now().Before(end); {
				// A short deadline keeps a peer's stall from outlasting the round.
				if !s.turn(lock, name, length+100*time.Millisecond, func() {}) {
					stalls.Add(1)
				} else if time.Now().Before(end) {
					pairs.Add(1)
				}
			}
		})
		wait()
	}
	run(length / 5) // fills the connection pool
	pairs.Store(0)
	stalls.Store(0)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	cpu := srv.cpu(s)
	run(length)
	runtime.ReadMemStats(&after)
	n := float64(pairs.Load())
	return harness.Figures{
		pairsPerSecond: n / length.Seconds(), "stalls": float64(stalls.Load()),
		"allocs/pair": float64(after.Mallocs-before.Mallocs) / n, "Redis µs/pair": (srv.cpu(s) - cpu) / n,
	}
}
