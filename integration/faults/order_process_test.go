package faults

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// processReady is the first event of each process.
const processReady happening = "process ready"

// orderSetup tells a producer or a worker where to work.
type orderSetup struct {
	// Serial tells the process from all others of its run.
	Serial   int
	Producer bool
	// Locks is the Redis that gets flushed. Steady has asynq's tasks and the test's own keys.
	Locks, Steady string
	// Postgres is River's database, or empty on asynq.
	Postgres string
}

// orderProcess is a producer or a worker of ordered jobs.
type orderProcess struct {
	orderSetup
	*reporter
	locks  *core.Client
	steady *redis.Client
	doomed atomic.Value // the id of the task whose revocation is this process's last act
}

// runOrderProcess is such a process's main function. It runs until SIGTERM.
func runOrderProcess(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	p := &orderProcess{reporter: newReporter()}
	if err := json.Unmarshal([]byte(args[0]), &p.orderSetup); err != nil {
		return err
	}
	before := goleak.IgnoreCurrent()
	if err := errors.Join(p.run(ctx), p.flush()); err != nil {
		return err
	}
	return awaitGoroutines(before)
}

func (p *orderProcess) run(ctx context.Context) (err error) {
	p.steady = p.dialSteady()
	defer p.steady.Close()
	rdb := redis.NewClient(&redis.Options{Addr: p.Locks})
	defer rdb.Close()
	p.locks, err = core.New(rdb, core.WithLivenessTimeout(liveness), breaker, core.WithLogger(zap.NewNop()),
		core.WithObserver(core.ObserverFunc(p.observe)))
	if err != nil {
		return err
	}
	defer p.locks.Close()
	system, err := p.openSystem()
	if err != nil {
		return err
	}
	defer system.Close()
	// This runs first, since its wakes need the job system.
	defer p.locks.Close()
	if p.Producer {
		return p.produce(ctx, system)
	}
	return p.serve(ctx, system)
}

func (p *orderProcess) openSystem() (fleet.System, error) {
	if p.Postgres != "" {
		return fleet.OnPostgres(context.Background(), p.Postgres, p.beforeCommit)
	}
	asynqs, ours := p.dialSteady(), p.dialSteady()
	asynqs.AddHook(commandHook(p.interruptRevocation))
	ours.AddHook(commandHook(p.interruptEnqueue))
	return fleet.OnRedis(asynqs, ours), nil
}

// middlewares has one with PolicyLatest inside one with PolicyOrdered. Each names only its own jobs.
func (p *orderProcess) middlewares(system fleet.System) fleet.Server {
	with := func(policy core.Policy) fleet.Server {
		key := func(j fleet.Job) (string, error) { return jobIn(j).keyFor(policy == core.PolicyLatest), nil }
		return fleet.Server{Locks: p.locks, Policy: policy, Key: key, Parking: orderParking}
	}
	ordered, latest := with(core.PolicyOrdered), with(core.PolicyLatest)
	latest.MaxDelay = maxDelay
	ordered.Inner = system.Middleware(latest)
	return ordered
}

// commandHook is a go-redis hook around single commands.
type commandHook func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error

func (commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h(ctx, cmd, next) }
}

func (p *orderProcess) dialSteady() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: p.Steady, MaxRetries: -1, ReadTimeout: recovery})
}

func (p *orderProcess) note(what happening, key string) { p.send(orderEvent{What: what, Key: key}) }

// send flushes each event, so that SIGKILL loses none that has had an effect.
func (p *orderProcess) send(e orderEvent) {
	e.At = now()
	p.report(report{Order: &e})
	_ = p.flush() // the last flush returns the error again
}

// trapKey exists while the test wants one process to die at a point.
func trapKey(point happening) string { return "trap:" + string(point) }

// springs reports whether this process is the one to die at the point.
func (p *orderProcess) springs(point happening) bool {
	return p.steady.Del(context.Background(), trapKey(point)).Val() == 1
}

// pass marks a point at which the process may be told to die.
func (p *orderProcess) pass(point happening, key string) {
	if p.springs(point) {
		p.die(point, key)
	}
}

func (p *orderProcess) die(point happening, key string) {
	p.note(point, key)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // a process may always signal itself
	select {}
}
