package options

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

type work = func(context.Context) error

// cell is the test of one option at one entry point.
type cell struct {
	*testing.T

	lock string // the cell's own name
	// locks is the entry point's client. Others contend and look through rival.
	locks, rival *core.Client
	logs         *observer.ObservedLogs // the warnings of locks
	// outer runs around the entry point.
	outer    func(ctx context.Context, inner work) error
	send     sender
	requests int
	calls    sync.WaitGroup

	mu     sync.Mutex
	events []core.Event
}

func (s *stage) newCell(t *testing.T, name string, r row) *cell {
	c := &cell{T: t, lock: name, rival: s.rival}
	c.outer = func(ctx context.Context, inner work) error { return inner(ctx) }
	rdb := s.rdb
	if r.outage {
		proxy := testserver.NewProxy(t, rdb.Options().Addr)
		proxy.Blackhole()
		rdb = proxy.Client(t)
	}
	var sink zapcore.Core
	sink, c.logs = observer.New(zap.WarnLevel)
	opts := []core.ClientOption{core.WithLogger(zap.New(sink)), core.WithObserver(c)}
	c.locks = locktest.Client(t, rdb, append(opts, r.client...)...)
	t.Cleanup(c.calls.Wait)
	t.Cleanup(c.explain)
	return c
}

// open sets the entry point up, and returns its panic as an error.
func (c *cell) open(e entry, opts []core.Option) (refusal error) {
	defer func() {
		if cause := recover(); cause != nil {
			refusal = fmt.Errorf("panic: %v", cause)
		}
	}()
	c.send = e.open(c, opts)
	return nil
}

// request is one call, HTTP request or job. Its work lasts until finish, or the end of the cell.
type request struct {
	id, lock string
	cell     *cell
	started  chan context.Context
	finished <-chan struct{}
	finish   func()
	ended    outcome
}

func (r *request) work(ctx context.Context) error {
	select {
	case r.started <- ctx:
	default:
		r.cell.Error("the work ran twice")
	}
	<-r.finished
	return nil
}

func (r *request) hasStarted() bool { return len(r.started) > 0 }

// request sends one through the entry point.
func (c *cell) request(lock string) *request {
	c.requests++
	ctx, finish := context.WithCancel(c.Context())
	r := &request{
		id: fmt.Sprint(c.lock, "/", c.requests), lock: lock, cell: c,
		started: make(chan context.Context, 1), finished: ctx.Done(), finish: finish,
	}
	r.ended = c.send(r)
	return r
}

// startsNow waits until the work starts, or else the request has ended or is in line beside
// the given number of others.
func (c *cell) startsNow(r *request, others int) bool {
	c.Helper()
	c.await("the request starts, ends or is in line", func() bool {
		info := c.inspect(r.lock)
		ended, _ := r.ended()
		return r.hasStarted() || ended || info.Waiting+info.Parked > others
	})
	return r.hasStarted()
}

// running waits for the work to start, and returns its context.
func (c *cell) running(r *request) context.Context {
	c.Helper()
	c.await("the work starts", func() bool {
		if ended, err := r.ended(); ended && !r.hasStarted() {
			c.Fatalf("the request ended unrun: %v", err)
		}
		return r.hasStarted()
	})
	ctx := <-r.started
	r.started <- ctx
	return ctx
}

// result lets the work return, and waits for the request to end.
func (c *cell) result(r *request) (err error) {
	c.Helper()
	r.finish()
	c.await("the request ends", func() (ended bool) {
		ended, err = r.ended()
		return ended
	})
	return err
}

// await spaces its looks, to spare the servers that all cells share.
func (c *cell) await(what string, cond func() bool) {
	c.Helper()
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	testserver.Eventually(c, what, func() bool {
		<-tick.C
		return cond()
	})
}

func (c *cell) Observe(_ context.Context, e core.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = append(c.events, e)
}

func (c *cell) explain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Failed() {
		for _, e := range c.events {
			c.Logf("%v on %s after %v: %v", e.Kind, e.Name, e.Waited, e.Err)
		}
	}
}

func (c *cell) heard(match func(core.Event) bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.events, match)
}

func (c *cell) inspect(lock string) core.LockInfo { return locktest.Inspect(c, c.rival, lock) }

func (c *cell) pause(lock string, d time.Duration) { expect.OK(c, c.rival.Pause(c.Context(), lock, d)) }

func (c *cell) list(listing iter.Seq2[core.Request, error]) (requests []core.Request) {
	for request, err := range listing {
		expect.OK(c, err)
		requests = append(requests, request)
	}
	return requests
}
