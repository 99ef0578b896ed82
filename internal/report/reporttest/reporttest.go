// Package reporttest runs ordered jobs on a real asynq server, for the tests of what
// operators see of them.
package reporttest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

// Jobs is an asynq server whose tasks are ordered, and halt on failure.
type Jobs struct {
	// Tasks reaches the tasks, which are in the queue "default".
	Tasks *asynq.Inspector
	// Stop ends the server and closes its lock client, as the end of the test does.
	Stop func()

	tb         testing.TB
	locks      *core.Client
	client     *asynq.Client
	middleware *asynqlock.Middleware
}

// Start runs a server with its locks in one Redis and its tasks in another, or the
// same. A task whose id starts with "fail" fails, and is retried after an hour. One with "hang" runs until
// it is cancelled.
func Start(tb testing.TB, locks, tasks *testserver.Redis, opts ...core.ClientOption) *Jobs {
	tb.Helper()
	return StartOn(tb, locktest.Client(tb, locks.Client(tb), opts...), tasks.Client(tb))
}

// StartOn is Start with clients. It closes locks in the end.
func StartOn(tb testing.TB, locks *core.Client, rdb redis.UniversalClient) *Jobs {
	tb.Helper()
	j := &Jobs{
		Tasks: asynq.NewInspectorFromRedisClient(rdb), tb: tb,
		locks: locks, client: asynq.NewClientFromRedisClient(rdb),
	}
	key := func(_ context.Context, task *asynq.Task) (string, error) { return string(task.Payload()), nil }
	j.middleware = asynqlock.New(j.locks, rdb, key, asynqlock.WithPolicy(core.PolicyOrdered), asynqlock.WithHaltOnFailure())
	server := asynq.NewServerFromRedisClient(rdb, j.middleware.Configure(asynq.Config{
		Concurrency: 4, LogLevel: asynq.FatalLevel, ShutdownTimeout: time.Millisecond,
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return time.Hour },
	}))
	if err := server.Start(j.middleware.Wrap(asynq.HandlerFunc(work))); err != nil {
		tb.Fatal(err)
	}
	j.Stop = sync.OnceFunc(func() { server.Shutdown(); _ = j.locks.Close() })
	tb.Cleanup(j.Stop)
	return j
}

func work(ctx context.Context, _ *asynq.Task) error {
	switch id, _ := asynq.GetTaskID(ctx); {
	case strings.HasPrefix(id, "fail"):
		return errors.New("failed on purpose")
	case strings.HasPrefix(id, "hang"):
		<-ctx.Done()
	}
	return ctx.Err()
}

// Add enqueues a task of the type "sync" under the lock name.
func (j *Jobs) Add(name, id string, opts ...asynq.Option) {
	j.tb.Helper()
	if _, err := j.middleware.Enqueue(j.tb.Context(), j.client, asynq.NewTask("sync", []byte(name)), append(opts, asynq.TaskID(id))...); err != nil {
		j.tb.Fatal(err)
	}
}

// Retry has the task "fail-NAME" wait for a retry, with so many deferred behind it.
func (j *Jobs) Retry(name string, behind int) { j.tb.Helper(); j.block("fail-", name, behind, 1) }

// Halt has the task "fail-NAME" halt its name, with so many deferred behind it.
func (j *Jobs) Halt(name string, behind int) { j.tb.Helper(); j.block("fail-", name, behind, 0) }

// Run has the task "hang-NAME" hold its lock, with one deferred behind it.
func (j *Jobs) Run(name string, retries int) { j.tb.Helper(); j.block("hang-", name, 1, retries) }

func (j *Jobs) block(kind, name string, behind, retries int) {
	j.tb.Helper()
	j.Add(name, kind+name, asynq.MaxRetry(retries))
	for i := range behind {
		id := fmt.Sprint(name, "-", i)
		j.Add(name, id)
		testserver.Eventually(j.tb, "the task to be deferred", func() bool {
			info, err := j.Tasks.GetTaskInfo("default", id)
			return err == nil && (info.State == asynq.TaskStateRetry || info.State == asynq.TaskStateScheduled)
		})
	}
	hangs := kind == "hang-"
	testserver.Eventually(j.tb, "the summary, and the lock", func() bool {
		for s, err := range j.locks.Sequences(j.tb.Context(), name) {
			settled := hangs || s.First.Halted || s.First.State == jobdriver.Scheduled
			if err == nil && s.First.Lock == name && s.Behind == behind && settled {
				return locktest.Inspect(j.tb, j.locks, name).Locked == hangs
			}
		}
		return false
	})
}

// CopySummary gives the names prefix+"0" and so on, n in all, a copy of the first
// summary in the locks' Redis. That is far quicker than as many jobs. No server may
// run, or it would remove them.
func CopySummary(tb testing.TB, locks *testserver.Redis, prefix string, n int) {
	tb.Helper()
	const key = "qlock:o:"
	rdb := locks.Client(tb)
	first := rdb.ZRange(tb.Context(), key, 0, 0).Val()
	if len(first) == 0 {
		tb.Fatal("there is no summary to copy")
	}
	rest := strings.SplitN(first[0], " ", 3)[2] // after the format and the name
	copies := make([]redis.Z, n)
	for i := range copies {
		copies[i].Member = fmt.Sprintf("1 %s%d %s", url.QueryEscape(prefix), i, rest)
	}
	if err := rdb.ZAdd(tb.Context(), key, copies...).Err(); err != nil {
		tb.Fatal(err)
	}
}
