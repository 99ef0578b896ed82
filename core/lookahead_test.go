package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// backlog is a job system whose next jobs come from peek.
type backlog struct {
	*system
	peek peekFunc
}

type peekFunc func(ctx context.Context, queue string) (jobdriver.Page[core.Option], error)

func (b backlog) Peek(ctx context.Context, queue string, _ int) (jobdriver.Page[core.Option], error) {
	return b.peek(ctx, queue)
}

// newBacklog returns one whose deliveries park at once.
func newBacklog(t *testing.T, c *core.Client, peek peekFunc, opts ...core.ParkOption) *system {
	t.Helper()
	s := &system{t: t}
	var err error
	s.Parker, err = c.NewParker("jobs", backlog{s, peek}, append(opts, core.WithWaitSlots(0))...)
	expect.OK(t, err)
	return s
}

// newEmptyBacklog returns one whose jobs find their lock busy. Its pages are empty, and come when read returns.
func newEmptyBacklog(t *testing.T, c *core.Client, read func(context.Context) error, opts ...core.ParkOption) *system {
	t.Helper()
	locktest.Hold(t, c, "k")
	return newBacklog(t, c, func(ctx context.Context, _ string) (jobdriver.Page[core.Option], error) {
		return jobdriver.Page[core.Option]{}, read(ctx)
	}, opts...)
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

func burstIn(queue string) (page jobdriver.Page[core.Option]) {
	for i := range 20 {
		job := jobdriver.Job{Queue: queue, ID: fmt.Sprint("burst", i)}
		page.Jobs = append(page.Jobs, jobdriver.QueuedJob[core.Option]{Delivery: jobdriver.Delivery{Job: job}, Name: "k", Options: []core.Option{core.WithMaxWaiters(100)}})
	}
	return page
}

func TestALookAheadTakesOverThePlacesOfOneThatWasInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory(core.WithLogger(zap.NewNop()))
		defer c.Close()
		locktest.Hold(t, c, "k")
		putBack := make(chan int, 2) // how many jobs of each page had a put-back
		// It fails to put back its pages, as if its process had died.
		interrupted := func(_ context.Context, queue string) (jobdriver.Page[core.Option], error) {
			page := burstIn(queue)
			page.PutBack = func(_ context.Context, backs []*core.PutBack) ([]bool, error) {
				if i := slices.IndexFunc(backs, func(back *core.PutBack) bool { return back != nil && back.Cause != nil }); i >= 0 {
					t.Errorf("job %d was turned away: %v", i, backs[i].Cause)
				}
				putBack <- len(slices.DeleteFunc(slices.Clone(backs), func(back *core.PutBack) bool { return back == nil }))
				return nil, errors.New("interrupted")
			}
			return page, nil
		}
		s := newBacklog(t, c, interrupted)
		for _, id := range []string{"1", "2"} {
			s.putBack(id, nil)
			expect.Equal(t, "jobs to put back", <-putBack, 20)
			time.Sleep(2 * time.Second)
		}
		// A page this soon after another leaves its places alone, since that one may still be at work.
		for _, id := range []string{"3", "4"} {
			newBacklog(t, c, interrupted).putBack(id, nil)
			expect.Equal(t, "jobs to put back", <-putBack, map[string]int{"3": 20}[id])
		}
	})
}

func TestALookAheadsRestGrowsOnlyWhilePagesStaySlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := core.NewInMemory()
		defer c.Close()
		const page = time.Second
		var mu sync.Mutex
		var starts []time.Time
		s := newEmptyBacklog(t, c, func(context.Context) error {
			mu.Lock()
			starts = append(starts, time.Now())
			mu.Unlock()
			time.Sleep(page)
			return nil
		})
		for job := range 200 {
			s.putBack(fmt.Sprint(job), nil)
			time.Sleep(400 * time.Millisecond)
		}
		time.Sleep(page)
		mu.Lock()
		defer mu.Unlock()
		var rests []time.Duration
		for i, start := range starts[1:] {
			rests = append(rests, (start.Sub(starts[i]) - page).Truncate(time.Second))
		}
		expect.Equal(t, "the rests", fmt.Sprint(rests), "[1s 2s 4s 8s 16s 20s 20s]")
	})
}

func TestALookAheadWhoseJobsGetNoPlacesHasFailed(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	sink, logs := observer.New(zap.WarnLevel)
	c := connect(t, server.Client(t), core.WithLogger(zap.New(sink)))
	locktest.Hold(t, c, "k")
	newBacklog(t, c, func(_ context.Context, queue string) (jobdriver.Page[core.Option], error) {
		server.Do(t, "ACL", "SETUSER", "default", "-@all", "+acl")
		page := burstIn(queue)
		page.PutBack = func(_ context.Context, backs []*core.PutBack) ([]bool, error) { return make([]bool, len(backs)), nil }
		return page, nil
	}).putBack("1", nil)
	testserver.Eventually(t, "a warning", func() bool { return logs.FilterMessageSnippet("cannot look ahead").Len() > 0 })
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
