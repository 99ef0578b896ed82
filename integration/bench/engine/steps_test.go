package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// BenchmarkSteps gives what one step of each kind costs Redis, by the script and by the module, with
// every operation in a call of its own.
func BenchmarkSteps(b *testing.B) {
	for _, w := range []struct {
		name    string
		prepare func(*testing.B, *counted) (step func())
	}{{"uncontended-pair", uncontendedPair}, {"refused-try", refusedTry}, {"contended-turn", contendedTurn}, {"parked-turn", parkedTurn}} {
		// repeater returns a function that takes n steps, which it has called once.
		repeater := func(b *testing.B, server *testserver.Redis, n int) func() {
			c := &counted{queued: make(chan struct{}, 64)}
			// Under callgrind a step takes so long that renewals would be a large share, and a call can take seconds.
			c.locks = harness.NewLocks(b, server.Client(b),
				core.WithLivenessTimeout(time.Hour), core.WithBreaker(core.Breaker{Timeout: time.Minute}), core.WithObserver(c))
			for strings.Contains(server.Do(b, "info", "modules"), "qlock") && server.ModuleCalls(b) < 2 { // the client has yet to find it
				uncontendedPair(b, c)()
			}
			step := w.prepare(b, c)
			repeat := func() {
				for range n {
					step()
				}
			}
			repeat()
			return repeat
		}
		engines := func(b *testing.B) map[string][]string {
			return map[string][]string{"script": nil, "module": testserver.WithModule(b)}
		}
		b.Run(w.name+"/instructions", func(b *testing.B) {
			const steps = 400
			counts := map[string]float64{}
			for name, args := range engines(b) {
				b.Run(name, func(b *testing.B) {
					server := harness.StartCountedRedis(b, args...)
					counts[name] = server.Count(b, repeater(b, server.Redis, steps)) / steps
					b.ReportMetric(counts[name], "instructions")
					b.ReportMetric(0, "ns/op")
				})
			}
			fmt.Printf("%s: the module takes %.2f of the script's\n", b.Name(), counts["module"]/counts["script"])
		})
		b.Run(w.name+"/cpu", func(b *testing.B) {
			const steps = 1000
			measure := map[string]func() float64{}
			for name, args := range engines(b) {
				server := testserver.StartRedis(b, args...)
				repeat, rdb := repeater(b, server, steps), server.Client(b)
				measure[name] = func() float64 {
					before := harness.RedisCPU(b, rdb)
					repeat()
					return (harness.RedisCPU(b, rdb) - before) / steps
				}
			}
			results := harness.Interleave(9, maps.Keys(measure), func(_ int, name string) harness.Figures {
				return harness.Figures{"µs": measure[name]()}
			})
			results.ReportMedians(b)
			b.ReportMetric(results["module"].Median("µs")/results["script"].Median("µs"), "module/script")
		})
	}
}

type counted struct {
	locks  *core.Client
	queued chan struct{}
}

func (c *counted) Observe(_ context.Context, e core.Event) {
	if e.Kind == core.EventQueued {
		c.queued <- struct{}{}
	}
}

func (c *counted) hold(b *testing.B) *core.Lease {
	lease, err := c.locks.Acquire(b.Context(), "one")
	harness.Check(b, err)
	return lease
}

func uncontendedPair(b *testing.B, c *counted) func() {
	return func() { harness.Check(b, c.hold(b).Release(b.Context())) }
}

func refusedTry(b *testing.B, c *counted) func() {
	c.hold(b)
	return func() {
		if _, err := c.locks.TryAcquire(b.Context(), "one"); !errors.Is(err, core.ErrBusy) {
			b.Fatal(err)
		}
	}
}

// contendedTurn is a join behind 31 waiters, and a release that hands the lock on.
func contendedTurn(b *testing.B, c *counted) func() {
	holder, granted := c.hold(b), make(chan *core.Lease, 64)
	join := func() {
		go func() {
			lease, _ := c.locks.Acquire(b.Context(), "one")
			granted <- lease
		}()
		<-c.queued
	}
	for range 31 {
		join()
	}
	return func() {
		join()
		harness.Check(b, holder.Release(b.Context()))
		holder = <-granted
	}
}

// wokenJobs is a job system that only passes on the ids of the jobs that are woken.
type wokenJobs chan string

func (w wokenJobs) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	for _, job := range jobs {
		w <- job.ID
	}
	return make([]jobdriver.WakeResult, len(jobs)), nil
}

// parkedTurn is a job that is parked behind 31 others, and one that comes back at its
// turn, runs, and has the next woken.
func parkedTurn(b *testing.B, c *counted) func() {
	woken, n := make(wokenJobs, 64), 0
	parker, err := c.locks.NewParker("jobs", woken, core.WithWaitSlots(0), core.WithGrace(time.Minute))
	harness.Check(b, err)
	deliver := func(id string) error {
		return parker.Do(b.Context(), "one", jobdriver.Delivery{Job: jobdriver.Job{Queue: "default", ID: id}}, func(context.Context) error { return nil })
	}
	park := func() {
		if n++; !errors.As(deliver(fmt.Sprint(n)), new(*jobdriver.PutBack)) {
			b.Fatal("the job was not parked")
		}
	}
	holder := c.hold(b)
	for range 31 {
		park()
	}
	harness.Check(b, holder.Release(b.Context()))
	return func() {
		park()
		harness.Check(b, deliver(<-woken))
	}
}
