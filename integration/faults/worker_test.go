package faults

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// orders tell a worker process where to work.
type orders struct {
	Worker int
	Seed   uint64
	Redis  endpoint
	// Proxies maps each server's address to that of this worker's proxy for it.
	Proxies map[string]string
	// Steady is a Redis that no fault touches, for the tasks and the resource.
	Steady string
	// Postgres is River's database, and RiverClient this worker's id there.
	Postgres, RiverClient string
}

// endpoint is the part of [redis.UniversalOptions] that picks a topology, or else the
// address and the URL of a PostgreSQL.
type endpoint struct {
	Addrs                []string
	MasterName, Postgres string
}

// open returns a client of the endpoint's locks, which it reaches by dial.
func (e endpoint) open(dial func(context.Context, string, string) (net.Conn, error), opts ...core.ClientOption) (_ *core.Client, closePool func(), _ error) {
	if e.Postgres != "" {
		return openPostgres(e.Postgres, dial, opts...)
	}
	const buffer = 4 << 10
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: e.Addrs, MasterName: e.MasterName, Dialer: dial,
		// Faults fill the driver's pools, whose usual buffers would hide a leak.
		ReadBufferSize: buffer, WriteBufferSize: buffer, PipelineReadBufferSize: buffer, PipelineWriteBufferSize: buffer,
	})
	locks, err := core.New(rdb, opts...)
	return locks, func() { _ = rdb.Close() }, err
}

var breaker = core.WithBreaker(core.Breaker{Timeout: liveness / 2, Cooldown: liveness / 5})

type worker struct {
	orders
	*reporter
	locks   *core.Client
	steady  *redis.Client
	pulse   pulse
	dialled atomic.Int64 // the instant of its latest connection
}

// work is a worker process's main function. It runs until SIGTERM.
func work(args []string) error {
	runtime.GOMAXPROCS(1) // so that the pulse stalls whenever a timer does
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	w := &worker{reporter: newReporter(), pulse: pulse{last: now()}}
	if err := json.Unmarshal([]byte(args[0]), &w.orders); err != nil {
		return err
	}
	before := goleak.IgnoreCurrent()
	if err := errors.Join(w.run(ctx), w.flush()); err != nil {
		return err
	}
	return awaitGoroutines(before)
}

// awaitGoroutines gives those that are stuck in the driver time to end.
func awaitGoroutines(opts ...goleak.Option) (err error) {
	for start := time.Now(); time.Since(start) < 20*time.Second; {
		if err = goleak.Find(opts...); err == nil {
			break
		}
	}
	return err
}

func (w *worker) run(ctx context.Context) (err error) {
	w.steady = redis.NewClient(&redis.Options{Addr: w.Steady, MaxRetries: -1, ReadTimeout: time.Minute})
	defer w.steady.Close()
	var closePool func()
	w.locks, closePool, err = w.Redis.open(w.dial, core.WithLivenessTimeout(liveness), breaker, core.WithLogger(zap.NewNop()),
		core.WithObserver(core.ObserverFunc(observe)), core.WithObserver(core.ObserverFunc(w.observeJob)))
	if err != nil {
		return err
	}
	defer closePool()
	defer w.locks.Close()

	var background, callers sync.WaitGroup
	defer background.Wait()
	life, end := context.WithCancel(context.Background())
	defer end()
	background.Go(func() { w.pulse.run(life) })
	background.Go(func() { w.reportVitals(life) })
	rows, err := fleet.OnPostgres(life, w.Postgres, nil)
	if err != nil {
		return err
	}
	defer rows.Close()
	// This runs first, since its wakes need River's pool.
	defer w.locks.Close()
	onRiver := fleet.Server{ID: w.RiverClient, Unconfigured: true}
	onAsynq := fleet.Server{Poll: 250 * time.Millisecond, RetryDelay: time.Nanosecond}
	stopRiver, err := w.serve(riverSystem(rows), onRiver)
	if err != nil {
		return err
	}
	defer stopRiver()
	stopAsynq, err := w.serve(asynqSystem(fleet.OnRedis(w.steady, w.steady)), onAsynq)
	if err != nil {
		return err
	}
	defer stopAsynq()

	seeds := rand.New(rand.NewPCG(w.Seed, 0))
	for _, habit := range habits {
		for i := range habit.callers {
			c := &caller{worker: w, Rand: rand.New(rand.NewPCG(seeds.Uint64(), 0)), index: i}
			callers.Go(func() {
				for ctx.Err() == nil {
					habit.act(c)
				}
			})
		}
	}
	callers.Wait()
	return nil
}

func (w *worker) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	w.dialled.Store(int64(now()))
	if proxy, ok := w.Proxies[addr]; ok {
		addr = proxy
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

// reportVitals also flushes the output often, so that SIGKILL loses little.
func (w *worker) reportVitals(ctx context.Context) {
	for i := 1; ctx.Err() == nil; i++ {
		time.Sleep(20 * time.Millisecond)
		if i%25 == 0 {
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			w.report(report{Vitals: &vitals{Goroutines: runtime.NumGoroutine(), HeapBytes: int(stats.HeapAlloc)}})
		}
		_ = w.flush()
	}
}
