package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/examples/internal/demo"
)

// work takes between d and twice as long.
func work(d time.Duration) func(context.Context) error {
	return func(ctx context.Context) error { return demo.Pause(ctx, d+rand.N(d)) }
}

// shop keeps a few callers busy on each kind of lock until ctx ends.
func shop(ctx context.Context, locks *core.Client) {
	var callers sync.WaitGroup
	call := func(n int, name string, d time.Duration, opts ...core.Option) {
		for range n {
			callers.Go(func() {
				for demo.Pause(ctx, rand.N(time.Second)) == nil {
					_ = locks.Do(ctx, name, work(d), opts...) // evicted or not, it comes again
				}
			})
		}
	}
	call(8, "thumbnails", 2*time.Second, core.WithLimit(3))
	call(4, "catalogue", 3*time.Second, core.Shared())
	call(1, "catalogue", time.Second, core.WithPriority(10))
	call(2, "cart:8841", 2*time.Second, core.WithTTL(10*time.Second))
	call(1, "nightly-export", 5*time.Minute, core.WithTTL(10*time.Minute), core.WithMetadata(map[string]string{"table": "orders"}))
	callers.Wait()
}

// queue is the least that a job system can be: a goroutine for each job, which
// sleeps while the job is parked.
type queue struct {
	bells sync.Map // job id to chan struct{}
}

// Wake implements [jobdriver.Waker].
func (q *queue) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	for _, job := range jobs {
		if bell, ok := q.bells.Load(job.ID); ok {
			select {
			case bell.(chan struct{}) <- struct{}{}:
			default:
			}
		}
	}
	return make([]jobdriver.WakeResult, len(jobs)), nil
}

// deliver hands the job id to the parker until it has run.
func (q *queue) deliver(ctx context.Context, parker *core.Parker, account, id string) {
	bell := make(chan struct{}, 1)
	q.bells.Store(id, bell)
	defer q.bells.Delete(id)
	for ctx.Err() == nil {
		err := parker.Do(ctx, "account:"+account, jobdriver.Delivery{Job: jobdriver.Job{Queue: "invoices", ID: id}}, work(3*time.Second), core.WithTTL(15*time.Second))
		back, parked := errors.AsType[*core.PutBack](err)
		if !parked {
			return
		}
		select {
		case <-bell:
		case <-time.After(back.Delay):
		case <-ctx.Done():
		}
	}
}

// invoice keeps a backlog of jobs for each account until ctx ends.
func invoice(ctx context.Context, locks *core.Client) error {
	var q queue
	parker, err := locks.NewParker("shop", &q)
	if err != nil {
		return err
	}
	var jobs sync.WaitGroup
	var lastID atomic.Int64
	for account, backlog := range map[string]int{"acme": 24, "bolt": 10, "cork": 4, "dune": 1} {
		for range backlog {
			jobs.Go(func() {
				for demo.Pause(ctx, rand.N(time.Second)) == nil {
					q.deliver(ctx, parker, account, strconv.FormatInt(4200+lastID.Add(1), 10))
				}
			})
		}
	}
	jobs.Wait()
	return nil
}
