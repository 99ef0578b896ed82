package asynqlock

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // these tests mostly wait
	goleak.VerifyTestMain(m)
}

// fixture is an asynq application with locks in the same Redis.
type fixture struct {
	*testing.T
	server    *testserver.Redis
	logs      *observer.ObservedLogs // the lock client's warnings
	rdb       *redis.Client
	inspector *asynq.Inspector
	locks     *core.Client
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	server := testserver.StartRedis(t)
	rdb := server.Client(t)
	sink, logs := observer.New(zap.WarnLevel)
	locks, err := core.New(rdb, core.WithLogger(zap.New(sink)))
	f := &fixture{T: t, server: server, logs: logs, rdb: rdb, inspector: asynq.NewInspectorFromRedisClient(rdb), locks: locks}
	expect.OK(f, err)
	t.Cleanup(func() { _ = locks.Close() })
	return f
}

func (f *fixture) enqueue(id, payload string, opts ...asynq.Option) {
	f.Helper()
	task := asynq.NewTask("sync", []byte(payload), asynq.TaskID(id), asynq.Retention(time.Hour))
	_, err := asynq.NewClientFromRedisClient(f.rdb).Enqueue(task, opts...)
	expect.OK(f, err)
}

func (f *fixture) serve(cfg asynq.Config, handler asynq.HandlerFunc) (stop func()) {
	cfg.LogLevel = asynq.FatalLevel
	cfg.TaskCheckInterval = 20 * time.Millisecond
	cfg.DelayedTaskCheckInterval = 50 * time.Millisecond
	server := asynq.NewServerFromRedisClient(f.rdb, cfg)
	expect.OK(f, server.Start(handler))
	f.Cleanup(server.Shutdown)
	return server.Shutdown
}

// client returns another client of the fixture's Redis.
func (f *fixture) client(opts redis.Options) *redis.Client {
	opts.Addr = f.server.Addr
	rdb := redis.NewClient(&opts)
	f.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

func (f *fixture) wantOneWarning(text string) {
	f.Helper()
	if f.logs.FilterMessageSnippet(text).Len() != 1 {
		f.Errorf("logged %v, want one warning about %q", f.logs.All(), text)
	}
}

func (f *fixture) record(id string) Record {
	f.Helper()
	info, err := f.inspector.GetTaskInfo("default", id)
	expect.OK(f, err)
	return RecordOf(info)
}

// state is 0 for a task that does not exist.
func (f *fixture) state(queue, id string) asynq.TaskState {
	f.Helper()
	info, err := f.inspector.GetTaskInfo(queue, id)
	if errors.Is(err, asynq.ErrTaskNotFound) {
		return 0
	}
	expect.OK(f, err)
	return info.State
}

func (f *fixture) await(queue, id string, state asynq.TaskState) {
	f.Helper()
	testserver.Eventually(f, fmt.Sprintf("%s to be in state %d", id, state), func() bool { return f.state(queue, id) == state })
}

// park enqueues tasks one at a time, which fixes their order in line.
func (f *fixture) park(payload string, ids ...string) {
	f.Helper()
	for _, id := range ids {
		f.enqueue(id, payload)
		f.await("default", id, asynq.TaskStateRetry)
	}
}

func (f *fixture) hold(name string) (release func()) {
	lease, err := f.locks.Acquire(f.Context(), name)
	expect.OK(f, err)
	return func() { expect.OK(f, lease.Release(f.Context())) }
}

// awaitLine waits until n requests are in line for the held lock "sync".
func (f *fixture) awaitLine(n int) {
	const name = "sync"
	f.Helper()
	testserver.Eventually(f, "a line for "+name, func() bool {
		_, err := f.locks.TryAcquire(f.Context(), name)
		busy, ok := errors.AsType[*core.BusyError](err)
		if !ok {
			f.Fatalf("%s is not held: %v", name, err)
		}
		return busy.Ahead == n
	})
}
