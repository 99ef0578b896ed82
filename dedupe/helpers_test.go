package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	testserver.RunRole(testserver.Roles{"loader": loadForEver})
	goleak.VerifyTestMain(m)
}

// entryKey is where the tests' cache keeps the key "k".
const entryKey = "qlock:d:test:k"

var errSource = errors.New("the source is down")

// process stands for one process: a cache with its own lock client and connections.
type process[T any] struct {
	*dedupe.Cache[T]
	locks *core.Client
	rdb   redis.UniversalClient
	logs  *observer.ObservedLogs
	tally *tally
}

func newProcess[T any](t *testing.T, rdb redis.UniversalClient, opts ...dedupe.Option) *process[T] {
	t.Helper()
	p, logger := newBareProcess[T]()
	p.rdb, p.locks = rdb, locktest.Client(t, rdb, logger)
	p.Cache = dedupe.New[T](p.locks, rdb, "test", p.options(opts)...)
	return p
}

// newBareProcess returns one with no locks or cache yet, and the option for its log.
func newBareProcess[T any]() (*process[T], core.ClientOption) {
	sink, logs := observer.New(zap.InfoLevel)
	return &process[T]{logs: logs, tally: &tally{}}, core.WithLogger(zap.New(sink))
}

func (p *process[T]) options(opts []dedupe.Option) []dedupe.Option {
	// A busy machine must not look like an outage.
	return append([]dedupe.Option{dedupe.WithRedisTimeout(testserver.Timeout), dedupe.WithObserver(p.tally)}, opts...)
}

func fleet(t *testing.T, n int, opts ...dedupe.Option) []*process[string] {
	t.Helper()
	server := testserver.StartRedis(t)
	all := make([]*process[string], n)
	for i := range all {
		all[i] = newProcess[string](t, server.Client(t), opts...)
	}
	return all
}

type result[T any] struct {
	value T
	err   error
}

// start begins a Get of "k".
func (p *process[T]) start(ctx context.Context, load func(context.Context) (T, error)) <-chan result[T] {
	done := make(chan result[T], 1)
	go func() {
		value, err := p.Get(ctx, "k", load)
		done <- result[T]{value, err}
	}()
	return done
}

func (p *process[T]) get(t *testing.T, load func(context.Context) (T, error)) result[T] {
	t.Helper()
	return testserver.Receive(t, p.start(t.Context(), load))
}

// join begins n Gets of "k", and returns once all of them wait for a load.
func (p *process[T]) join(t *testing.T, n int, load func(context.Context) (T, error)) []<-chan result[T] {
	t.Helper()
	pending := make([]<-chan result[T], n)
	contexts := make([]*watchedContext, n)
	for i := range pending {
		contexts[i] = &watchedContext{Context: t.Context()}
		pending[i] = p.start(contexts[i], load)
	}
	for _, ctx := range contexts {
		testserver.Eventually(t, "the caller waits for a load", ctx.waitsForLoad)
	}
	return pending
}

// watchedContext counts a Get's waits: the first is for its read, and the second
// for a load.
type watchedContext struct {
	context.Context
	waits atomic.Int32
}

func (c *watchedContext) Done() <-chan struct{} {
	c.waits.Add(1)
	return c.Context.Done()
}

func (c *watchedContext) waitsForLoad() bool { return c.waits.Load() >= 2 }

func (p *process[T]) wantWarning(t *testing.T, snippet string) {
	t.Helper()
	if p.logs.FilterLevelExact(zap.WarnLevel).FilterMessageSnippet(snippet).Len() == 0 {
		t.Errorf("no warning with %q in %v", snippet, p.logs.All())
	}
}

// source is a loader that blocks until the test answers for it.
type source struct {
	calls   atomic.Int32
	began   chan context.Context
	answers chan result[string]
}

func newSource() *source {
	return &source{began: make(chan context.Context, 100), answers: make(chan result[string], 100)}
}

func (s *source) load(ctx context.Context) (string, error) {
	s.calls.Add(1)
	s.began <- ctx
	select {
	case r := <-s.answers:
		return r.value, r.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (s *source) give(value string) { s.answers <- result[string]{value: value} }
func (s *source) fail(err error)    { s.answers <- result[string]{err: err} }

func (s *source) wantCalls(t *testing.T, want int32) {
	t.Helper()
	if got := s.calls.Load(); got != want {
		t.Errorf("the loader ran %d times, want %d", got, want)
	}
}

func gives[T any](value T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, nil }
}

func fails(err error) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return "", err }
}

func wantValue[T comparable](t *testing.T, got result[T], want T) {
	t.Helper()
	if got.err != nil || got.value != want {
		t.Fatalf("Get = %v, %v; want %v", got.value, got.err, want)
	}
}

func wantAll(t *testing.T, pending []<-chan result[string], want string) {
	t.Helper()
	for _, done := range pending {
		wantValue(t, testserver.Receive(t, done), want)
	}
}

func wantError(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want one that matches %v", err, target)
		}
	}
}

// tally is an Observer.
type tally struct {
	mu     sync.Mutex
	events []string
}

func (o *tally) ObserveGet(_ context.Context, cache string, r dedupe.Result) {
	o.add(fmt.Sprint(cache, " ", r))
}

func (o *tally) ObserveLoad(_ context.Context, cache string, took time.Duration, err error) {
	o.add(fmt.Sprintf("%s load timed=%t failed=%t", cache, took > 0, err != nil))
}

func (o *tally) add(event string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.events = append(o.events, event)
}

func (o *tally) all() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return append([]string(nil), o.events...)
}

// logged returns the lines of the named loggers.
func (p *process[T]) logged(names ...string) []observer.LoggedEntry {
	return p.logs.Filter(func(e observer.LoggedEntry) bool { return slices.Contains(names, e.LoggerName) }).All()
}
