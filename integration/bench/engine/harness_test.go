package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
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

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// callDeadline is the deadline of every call. A call that meets it has stalled.
const callDeadline = 20 * time.Second

// server is a Redis, and the address at which the libraries reach it.
type server struct {
	addr string
	rdb  *redis.Client // direct
}

func startServer(b *testing.B) server {
	redis := testserver.StartRedis(b)
	return server{redis.Addr, redis.Client(b)}
}

// onBothNetworks runs a workload on loopback, and with 1 ms added to every round trip.
func onBothNetworks(b *testing.B, run func(b *testing.B, srv server)) {
	b.Run("loopback", func(b *testing.B) { run(b, startServer(b)) })
	b.Run("delay=1ms", func(b *testing.B) {
		srv := startServer(b)
		api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
		proxy := toxiproxy.NewProxy(api, "redis", "127.0.0.1:0", srv.addr)
		if err := proxy.Start(); err != nil {
			b.Fatal(err)
		}
		defer proxy.Stop()
		if _, err := proxy.Toxics.AddToxicJson(strings.NewReader(`{"type":"latency","attributes":{"latency":1}}`)); err != nil {
			b.Fatal(err)
		}
		srv.addr = proxy.Listen
		run(b, srv)
	})
}

var cpuField = regexp.MustCompile(`used_cpu_(?:sys|user):([\d.]+)`)

// cpu returns the processor time that Redis has used, in microseconds.
func (s server) cpu() (micros float64) {
	for _, field := range cpuField.FindAllStringSubmatch(s.rdb.Info(context.Background(), "cpu").Val(), -1) {
		seconds, _ := strconv.ParseFloat(field[1], 64)
		micros += seconds * 1e6
	}
	return micros
}

// figures are one round's measurements, by name.
type figures map[string]float64

// results holds every round of every library.
type results struct {
	names  []string
	rounds map[string][]figures
}

// compare measures the libraries in turn, round after round, so that all meet
// the same machine. It prints the medians and the range of each figure.
func compare(b *testing.B, srv server, libs []library, rounds int, measure func(*session, library) figures) results {
	r := results{rounds: map[string][]figures{}}
	for round := range rounds {
		for _, lib := range libs {
			if round == 0 {
				r.names = append(r.names, lib.name)
			}
			s := &session{B: b}
			s.must(srv.rdb.FlushAll(b.Context()).Err())
			runtime.GC()
			r.rounds[lib.name] = append(r.rounds[lib.name], measure(s, lib))
			s.close()
		}
	}
	r.print(b.Name())
	return r
}

func (r results) sorted(library, figure string) (values []float64) {
	for _, round := range r.rounds[library] {
		values = append(values, round[figure])
	}
	slices.Sort(values)
	return values
}

func (r results) median(library, figure string) float64 {
	return quantile(r.sorted(library, figure), 0.5)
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
	columns := slices.Sorted(maps.Keys(r.rounds[r.names[0]][0]))
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "\n%s: median (least..most)\n\t%s\n", title, strings.Join(columns, "\t"))
	for _, name := range r.names {
		fmt.Fprint(w, name)
		for _, column := range columns {
			v := r.sorted(name, column)
			fmt.Fprintf(w, "\t%s (%s..%s)", brief(quantile(v, 0.5)), brief(v[0]), brief(v[len(v)-1]))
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

func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[min(int(q*float64(len(sorted))), len(sorted)-1)]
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
