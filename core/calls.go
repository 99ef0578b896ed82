package core

import (
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/store"
)

// submit sends op, and sees to the work that any result may leave for its caller.
func (c *Client) submit(ctx context.Context, op *store.Op, done func(store.Result, error)) {
	c.store.Submit(ctx, op, func(result store.Result, err error) {
		for _, wake := range result.Wakes {
			c.wake(op.Name, wake)
		}
		if result.More {
			c.background(&store.Op{Kind: store.Tend, Name: op.Name, After: result.Called}, nil)
		}
		// A listing's caller gets the error. Other callers may be gone, or be jobs.
		if err != nil && op.Kind != store.Inspect && isLasting(err) {
			c.logRefusal(op.Name, err)
		}
		done(result, err)
	})
}

func (c *Client) logRefusal(name string, err error) {
	c.refusals.Do(func() {
		c.tasks.run(func() {
			logging.Misconfigured(c.config.logger, "Redis refuses lock operations", zap.String("lock", name), zap.Error(err))
		})
	})
}

// outcome is the answer to an operation.
type outcome struct {
	store.Result
	err error
}

// call applies op, and waits for the answer until ctx ends.
func (c *Client) call(ctx context.Context, op *store.Op) (store.Result, error) {
	if c.closed() {
		return store.Result{}, ErrClosed
	}
	if ctx.Err() != nil {
		return store.Result{}, contextError(ctx)
	}
	return c.await(ctx, c.start(ctx, op))
}

func (c *Client) start(ctx context.Context, op *store.Op) <-chan outcome {
	answer := make(chan outcome, 1)
	c.submit(ctx, op, func(result store.Result, err error) { answer <- outcome{result, err} })
	return answer
}

func (c *Client) await(ctx context.Context, answer <-chan outcome) (store.Result, error) {
	select {
	case o := <-answer:
		return o.Result, o.err
	case <-ctx.Done():
		return store.Result{}, contextError(ctx)
	case <-c.Done():
		return store.Result{}, ErrClosed
	}
}

// background applies op whatever becomes of its caller, and tries again for one
// liveness timeout, after which the store has healed by itself. It passes the
// first outcome to first, if that is not nil.
func (c *Client) background(op *store.Op, first func(store.Result, error)) {
	c.persist(op, time.Now(), c.config.liveness, first)
}

// persist is background for an op that matters for the given time from start.
func (c *Client) persist(op *store.Op, start time.Time, matters time.Duration, first func(store.Result, error)) {
	const minPause, maxPause = 250 * time.Millisecond, 10 * time.Second
	c.tasks.add()
	c.submit(context.Background(), op, func(result store.Result, err error) {
		defer c.tasks.done()
		if first != nil {
			first(result, err)
		}
		if err == nil || time.Since(start) > matters {
			return
		}
		time.AfterFunc(min(max(min(c.tick(), minPause), time.Since(start)/20), maxPause), func() {
			if !c.closed() {
				c.persist(op, start, matters, nil)
			}
		})
	})
}

// tasks counts work under way that Close should give a chance to finish. Unlike
// a WaitGroup it may grow while someone waits.
type tasks struct {
	mu    sync.Mutex
	count int
	idle  chan struct{} // made by wait, closed at zero
}

func (t *tasks) add() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count++
}

func (t *tasks) done() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count--; t.count == 0 && t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
}

func (t *tasks) run(f func()) {
	t.add()
	go func() {
		defer t.done()
		f()
	}()
}

func (t *tasks) wait(patience time.Duration) {
	t.mu.Lock()
	if t.count > 0 && t.idle == nil {
		t.idle = make(chan struct{})
	}
	idle := t.idle
	t.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(patience):
		}
	}
}

// listener is the client as its store sees it.
type listener struct{ *Client }

func (l listener) Notice(id string, status store.Status) {
	l.mu.Lock()
	cl := l.claims[id]
	l.mu.Unlock()
	if cl != nil {
		cl.hear(status)
	}
}

func (l listener) Relayed(name string, wake store.Wake) { l.wakeHere(name, wake) }

func (l listener) Resync() {
	for _, cl := range l.snapshot() {
		cl.renew()
	}
}

func (l listener) Breaker(node, state string) {
	// Each change waits for the one before, so that the last one heard is true.
	reported := make(chan struct{})
	previous := l.lastBreakerChange.Swap(&reported)
	l.tasks.run(func() {
		defer close(reported)
		if previous != nil {
			<-*previous
		}
		l.ownTrace().report(Event{Kind: EventBreaker, Node: node, Breaker: state})
	})
}

// contain keeps a panic in user code from the client's own work. It must be deferred.
func (c *Client) contain(what string) {
	if value := recover(); value != nil {
		c.config.logger.Error(what+" panicked", zap.Any("panic", value), zap.StackSkip("stack", 1))
	}
}
