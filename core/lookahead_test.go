package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// emptyBacklog is a job system whose pages are empty, and come when read returns.
type emptyBacklog struct {
	*system
	read func(context.Context) error
}

func (b emptyBacklog) Peek(ctx context.Context, _ string, _ int) (jobdriver.Page[core.Option], error) {
	return jobdriver.Page[core.Option]{}, b.read(ctx)
}

// newEmptyBacklog returns one whose jobs find their lock busy.
func newEmptyBacklog(t *testing.T, c *core.Client, read func(context.Context) error, opts ...core.ParkOption) *system {
	t.Helper()
	s := &system{t: t}
	var err error
	s.Parker, err = c.NewParker("jobs", emptyBacklog{s, read}, append(opts, core.WithWaitSlots(0))...)
	expect.OK(t, err)
	locktest.Hold(t, c, "k")
	return s
}

func TestALookAheadKeepsNoWorkerFromAWokenJobForItsGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const grace = 400 * time.Millisecond
		c := core.NewInMemory()
		defer c.Close()
		s := newEmptyBacklog(t, c, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, core.WithGrace(grace))
		s.putBack("1", nil)
		start := time.Now()
		s.Throttle(t.Context(), jobdriver.Delivery{Job: jobdriver.Job{Queue: "q/ "}})
		expect.Equal(t, "the worker's wait", time.Since(start), grace/2)
	})
}

// interruptedBacklog has a burst, and fails to put back its first page, as if its process had died.
type interruptedBacklog struct {
	*system
	putBack chan int // how many jobs of each page had a put-back
}

func (b interruptedBacklog) Peek(_ context.Context, queue string, _ int) (page jobdriver.Page[core.Option], _ error) {
	for i := range 20 {
		job := jobdriver.Job{Queue: queue, ID: fmt.Sprint("burst", i)}
		page.Jobs = append(page.Jobs, jobdriver.QueuedJob[core.Option]{Delivery: jobdriver.Delivery{Job: job}, Name: "k", Options: []core.Option{core.WithMaxWaiters(100)}})
	}
	page.PutBack = func(_ context.Context, backs []*core.PutBack) ([]bool, error) {
		if i := slices.IndexFunc(backs, func(back *core.PutBack) bool { return back != nil && back.Cause != nil }); i >= 0 {
			b.t.Errorf("job %d was turned away: %v", i, backs[i].Cause)
		}
		b.putBack <- len(slices.DeleteFunc(slices.Clone(backs), func(back *core.PutBack) bool { return back == nil }))
		return nil, errors.New("interrupted")
	}
	return page, nil
}

func TestALookAheadTakesOverThePlacesOfOneThatWasInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory(core.WithLogger(zap.NewNop()))
		defer c.Close()
		b := interruptedBacklog{&system{t: t}, make(chan int, 2)}
		var err error
		b.Parker, err = c.NewParker("jobs", b, core.WithWaitSlots(0))
		expect.OK(t, err)
		locktest.Hold(t, c, "k")
		for _, id := range []string{"1", "2"} {
			b.system.putBack(id, nil)
			expect.Equal(t, "jobs to put back", <-b.putBack, 20)
			time.Sleep(2 * time.Second)
		}
		// A page this soon after another leaves its places alone, since that one may still be at work.
		for _, id := range []string{"3", "4"} {
			b.Parker, err = c.NewParker("jobs", b, core.WithWaitSlots(0))
			expect.OK(t, err)
			b.system.putBack(id, nil)
			expect.Equal(t, "jobs to put back", <-b.putBack, map[string]int{"3": 20}[id])
		}
	})
}

func TestALookAheadRestsAfterSlowPagesButNotAfterOneStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory()
		defer c.Close()
		var pages atomic.Int64
		s := newEmptyBacklog(t, c, func(context.Context) error {
			if pages.Add(1) > 2 {
				time.Sleep(time.Second)
			}
			return nil
		})
		for job, want := range []int64{1, 2, 3, 4, 4, 4} {
			s.putBack(fmt.Sprint(job), nil)
			time.Sleep(2 * time.Second)
			expect.Equal(t, fmt.Sprint("pages after job ", job), pages.Load(), want)
		}
	})
}

func TestALookAheadGetsThroughThoughItsStoreStallsDuringEveryPage(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.StartRedis(t).Addr)
	var gotThrough atomic.Bool
	s := newEmptyBacklog(t, connect(t, proxy.Client(t), core.WithLogger(zap.NewNop())), func(ctx context.Context) error {
		proxy.HoldRequests()
		defer proxy.Resume()
		if background.Sleep(ctx, 2500*time.Millisecond) {
			gotThrough.Store(true)
		}
		return ctx.Err()
	})
	testserver.Eventually(t, "a whole page", func() bool {
		_, _ = s.deliver("1", core.PolicyWait) // a stall may fail it
		return gotThrough.Load()
	})
}
