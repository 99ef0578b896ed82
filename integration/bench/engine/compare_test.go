package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/redis/go-redis/v9"
	"github.com/rs/zerolog"

	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// callDeadline is the deadline of every call. A call that meets it has stalled.
const callDeadline = 20 * time.Second

// server is a Redis, and the address at which the libraries reach it.
type server struct {
	addr string
	rdb  *redis.Client // direct; nil for a SQL store
}

// cpu is the processor time that a Redis has used, in microseconds.
func (srv server) cpu(s *session) float64 {
	if srv.rdb == nil {
		return 0
	}
	return harness.RedisCPU(s, srv.rdb)
}

func startServer(b *testing.B, args ...string) server {
	redis := testserver.StartRedis(b, args...)
	return server{redis.Addr, redis.Client(b)}
}

// onEachServer runs a workload on loopback, without the module and with it, and with 1 ms added to every round trip.
func onEachServer(b *testing.B, run func(b *testing.B, srv server)) {
	b.Run("loopback", func(b *testing.B) { run(b, startServer(b)) })
	b.Run("module", func(b *testing.B) { run(b, startServer(b, testserver.WithModule(b)...)) })
	b.Run("delay=1ms", func(b *testing.B) {
		srv := startServer(b)
		api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
		proxy := toxiproxy.NewProxy(api, "redis", "127.0.0.1:0", srv.addr)
		harness.Check(b, proxy.Start())
		defer proxy.Stop()
		_, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type":"latency","attributes":{"latency":1}}`))
		harness.Check(b, err)
		srv.addr = proxy.Listen
		run(b, srv)
	})
}

// results holds every round of every library.
type results struct {
	names   []string
	samples harness.Results
}

// compare measures the libraries in turn, each on an empty Redis and with new
// clients. It prints the median and the range of each figure.
func compare(b *testing.B, srv server, libs []library, rounds int, measure func(*session, library) harness.Figures) results {
	var r results
	for _, lib := range libs {
		r.names = append(r.names, lib.name)
	}
	r.samples = harness.Interleave(rounds, slices.Values(r.names), func(_ int, name string) harness.Figures {
		s := &session{B: b}
		defer s.close()
		if srv.rdb != nil {
			harness.Check(s, srv.rdb.FlushAll(b.Context()).Err())
		}
		runtime.GC()
		return measure(s, libs[slices.Index(r.names, name)])
	})
	r.print(b.Name())
	return r
}

func (r results) median(library, figure string) float64 {
	return r.samples[library].Median(figure)
}

// ratio is qlock's median over the best of its peers', as picked by best.
func (r results) ratio(figure string, best func([]float64) float64) float64 {
	var peers []float64
	for _, peer := range libraries[1:] {
		peers = append(peers, r.median(peer.name, figure))
	}
	return r.median("qlock", figure) / best(peers)
}

func (r results) print(title string) {
	columns := slices.Sorted(maps.Keys(r.samples[r.names[0]]))
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\n%s: median (least..most)\n\t%s\n", title, strings.Join(columns, "\t"))
	for _, name := range r.names {
		fmt.Fprint(w, name)
		for _, column := range columns {
			least, most := r.samples[name].Range(column)
			fmt.Fprintf(w, "\t%s (%s..%s)", brief(r.median(name, column)), brief(least), brief(most))
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush()
}

func brief(v float64) string {
	if math.Abs(v) >= 100 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.3g", v)
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// turn takes a lock, runs work and releases it. It reports false if the call
// stalled until its deadline, which counts against the library's figures.
func (s *session) turn(lock lockFunc, name string, deadline time.Duration, work func()) bool {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	release, err := lock(ctx, name)
	if err == nil {
		work()
		err = release(ctx)
	}
	if err != nil && !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		s.Error(err)
	}
	return err == nil
}

// clients opens n clients, each with a connection made and its scripts loaded.
func (s *session) clients(lib library, srv server, n int) []lockFunc {
	locks := make([]lockFunc, n)
	for i := range locks {
		locks[i] = lib.open(s, srv.addr)
		s.turn(locks[i], "warm-up"+strconv.Itoa(i), callDeadline, func() {})
	}
	return locks
}
