package jobs

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const (
	servers   = 2
	workers   = 10
	timeLimit = 20 * time.Second
)

var backends = []fleet.Backend{fleet.Asynq, fleet.River}

func compare(b *testing.B, w workload, strategies ...strategy) {
	for _, backend := range backends {
		b.Run(string(backend), func(b *testing.B) {
			for _, s := range strategies {
				b.Run(s.name, func(b *testing.B) {
					harness.Loop(b, func() harness.Figures { return run(b, backend, s, w) }).ReportMeans(b)
				})
			}
		})
	}
}

// stopwatch records when jobs end.
type stopwatch struct {
	fleet.Ledger
	start func() time.Time // of the first delivery

	mu    sync.Mutex
	ended map[string]time.Time
	// A sleep overruns a little, which no lock can make up for.
	nominal, slept time.Duration
}

func newStopwatch() *stopwatch {
	return &stopwatch{start: sync.OnceValue(time.Now), ended: map[string]time.Time{}}
}

func (s *stopwatch) server() fleet.Server {
	return fleet.Server{
		Workers:   workers,
		Delivered: func(job fleet.Job) { s.start(); s.Deliver(job) },
		Handle: func(ctx context.Context, job fleet.Job) error {
			defer s.Begin(job)()
			began := time.Now()
			err := fleet.Work(ctx, job)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.ended[job.Name] = time.Now()
			s.nominal, s.slept = s.nominal+job.Work, s.slept+time.Since(began)
			return err
		},
	}
}

func (s *stopwatch) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.ended)
}

func (s *stopwatch) overrun() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.slept.Seconds() / s.nominal.Seconds()
}

// last returns how long it took until all the jobs had ended, or until now.
func (s *stopwatch) last(jobs []fleet.Job) (took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, job := range jobs {
		end, ok := s.ended[job.Name]
		if !ok {
			return time.Since(s.start())
		}
		took = max(took, end.Sub(s.start()))
	}
	return took
}

// serve starts the servers, each with a client of its own for the locks.
func serve(b *testing.B, system fleet.System, lockRedis *testserver.Redis, s strategy, watch *stopwatch) (stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	for range servers {
		server := watch.server()
		s.apply(ctx, b, lockRedis.Client(b), &server)
		shutdown, err := system.Serve(server)
		harness.Check(b, err)
		running.Go(func() {
			<-ctx.Done()
			shutdown()
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

func run(b *testing.B, backend fleet.Backend, s strategy, w workload) harness.Figures {
	jobs := slices.Concat(w.hot, w.others)
	system, _ := backend.Start(b)
	enqueue := system.Enqueue
	if s.name == ordered.name {
		enqueue = orderedProducer(b, system, core.PolicyOrdered)
	}
	harness.Check(b, enqueue(b.Context(), jobs...))
	watch := newStopwatch()
	defer serve(b, system, testserver.StartRedis(b), s, watch)()
	deadline := time.Now().Add(timeLimit)
	testserver.Eventually(b, "the run to end", func() bool { return watch.count() == len(jobs) || time.Now().After(deadline) })

	deliveries := 0
	for _, job := range jobs {
		deliveries += watch.Deliveries(job.Name)
		if watch.Peak(job.Key) > 1 && s.name != unlocked.name {
			b.Fatalf("jobs overlapped on %s", job.Key)
		}
	}
	m := harness.Figures{
		"all/ideal":      watch.last(jobs).Seconds() / ideal(jobs).Seconds(),
		"deliveries/job": float64(deliveries) / float64(len(jobs)),
		"work/nominal":   watch.overrun(),
		"unfinished":     float64(len(jobs) - watch.count()),
	}
	if len(w.others) > 0 {
		m["hot/ideal"] = watch.last(w.hot).Seconds() / ideal(w.hot).Seconds()
		m["others/ideal"] = watch.last(w.others).Seconds() / ideal(jobs).Seconds()
	}
	return m
}

// ideal is the least time in which the servers could do the jobs.
func ideal(jobs []fleet.Job) (least time.Duration) {
	var total time.Duration
	byKey := map[string]time.Duration{}
	for _, job := range jobs {
		total += job.Work
		byKey[job.Key] += job.Work
		least = max(least, byKey[job.Key])
	}
	return max(least, total/(servers*workers))
}
