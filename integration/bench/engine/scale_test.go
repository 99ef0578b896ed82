package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
)

// sizes makes each size look like a library, so that compare interleaves them.
func sizes(ns ...int) (libs []library) {
	for _, n := range ns {
		libs = append(libs, library{name: strconv.Itoa(n)})
	}
	return libs
}

func (l library) size() int {
	n, _ := strconv.Atoi(l.name)
	return n
}

// What joining, cancelling and releasing cost at a long line, against a short one.
func BenchmarkLongLine(b *testing.B) {
	srv := startServer(b)
	r := compare(b, srv, sizes(1_000, 100_000), 3, func(s *session, lib library) harness.Figures {
		return longLine(s, lib.size(), 1000, func(opts ...core.ClientOption) *core.Client { return harness.NewLocks(s, s.redis(srv.addr), opts...) })
	})
	for _, op := range []string{"acquire", "cancel", "release"} {
		b.ReportMetric(r.median("100000", op+" µs")/r.median("1000", op+" µs"), "x-"+op)
	}
}

func longLine(s *session, length, rounds int, open func(...core.ClientOption) *core.Client) harness.Figures {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	queued, granted := make(chan struct{}, length), make(chan *core.Lease, 1)
	// Renewals are a cost of their own, which BenchmarkManyLeases measures.
	locks := open(core.WithPrefix(rand.Text()), core.WithLivenessTimeout(time.Hour), core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventQueued {
			queued <- struct{}{}
		}
	})))
	wait := func(ctx context.Context) {
		lease, _ := locks.Acquire(ctx, "one")
		select {
		case granted <- lease:
		default: // the benchmark is over
		}
	}
	holder, err := locks.Acquire(ctx, "one")
	harness.Check(s, err)
	for range length / 100 { // a hundred at a time, so that they share batches
		for range 100 {
			go wait(ctx)
		}
		for range 100 {
			<-queued
		}
	}
	runtime.GC()

	times := harness.Samples{}
	timed := func(op string, f func()) {
		start := time.Now()
		f()
		times[op] = append(times[op], 1000*millis(time.Since(start)))
	}
	for range rounds {
		brief, leave := context.WithCancel(ctx)
		timed("acquire", func() { go wait(brief); <-queued })
		timed("cancel", func() { leave(); <-granted })
		timed("release", func() { harness.Check(s, holder.Release(ctx)); holder = <-granted })
		go wait(ctx) // keeps the line at its length
		<-queued
	}
	f := harness.Figures{}
	for op := range times {
		f[op+" µs"] = times.Median(op)
	}
	return f
}

func heapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// One client holds many leases for a minute, with the default liveness timeout,
// and another lists them.
func BenchmarkManyLeases(b *testing.B) {
	srv := startServer(b)
	r := compare(b, srv, sizes(10_000, 100_000), 1, func(s *session, lib library) harness.Figures {
		hold := time.Minute
		if lib.size() < 100_000 {
			hold = 20 * time.Second
		}
		return manyLeases(s, srv, lib.size(), hold)
	})
	for _, figure := range []string{"Redis µs/lease/s", "bytes/lease", "acquire µs/lease"} {
		b.ReportMetric(r.median("100000", figure)/r.median("10000", figure), "x-"+strings.ReplaceAll(figure, " ", "-"))
	}
}

func manyLeases(s *session, srv server, n int, hold time.Duration) harness.Figures {
	const callers = 50
	locks, leases := harness.NewLocks(s, s.redis(srv.addr)), make([]*core.Lease, n)
	heap, goroutines, start := heapBytes(), runtime.NumGoroutine(), time.Now()
	wait := harness.Spawn(callers, func(g int) {
		for i := g; i < n; i += callers {
			var err error
			if leases[i], err = locks.Acquire(s.Context(), fmt.Sprint("account:", i)); err != nil {
				s.Error(err)
			}
		}
	})
	wait()
	f := harness.Figures{"acquire µs/lease": 1000 * millis(time.Since(start)) / float64(n)}

	cpu := harness.RedisCPU(s, srv.rdb)
	time.Sleep(hold)
	f["Redis µs/lease/s"] = (harness.RedisCPU(s, srv.rdb) - cpu) / float64(n) / hold.Seconds()
	f["bytes/lease"], f["goroutines"] = (heapBytes()-heap)/float64(n), float64(runtime.NumGoroutine()-goroutines)
	f["lost"] = float64(len(slices.DeleteFunc(leases, func(l *core.Lease) bool { return l.Context().Err() == nil })))

	// The leases' keys outlast their client, whose memory would blur the listing's.
	harness.Check(s, locks.Close())
	lister := harness.NewLocks(s, s.redis(srv.addr))
	for _, err := range lister.Locks(s.Context(), "account:") {
		harness.Check(s, err)
		// From a fifth of the way, when the closed client's memory is free, to the end.
		switch f["listed"]++; int(f["listed"]) {
		case n / 5:
			heap = heapBytes()
		case n:
			f["listing growth KiB"] = (heapBytes() - heap) / 1024
		}
	}
	return f
}
