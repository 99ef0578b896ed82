package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testserver"
)

// These tests pin what the waker knows of asynq's keys: every task in them got
// into its state through asynq itself.

const marker = "m1"

func parked(queue, id string) core.ParkedJob {
	return core.ParkedJob{Job: core.Job{Queue: queue, ID: id}, Marker: marker}
}

// failAll runs a server until the given tasks have ended with the errors given
// for them, and leaves each waiting for a retry in an hour.
func (f *fixture) failAll(errs map[string]string) {
	stop := f.serve(asynq.Config{
		Queues:         map[string]int{"default": 1, "other": 1},
		RetryDelayFunc: func(int, error, *asynq.Task) time.Duration { return time.Hour },
	}, func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		return errors.New(errs[id])
	})
	defer stop()
	for _, queue := range []string{"default", "other"} {
		testserver.Eventually(f, "the queue to drain", func() bool {
			info, err := f.inspector.GetQueueInfo(queue)
			return err != nil || info.Pending+info.Active == 0
		})
	}
}

func (f *fixture) putBack(ids ...string) {
	errs := map[string]string{}
	for _, id := range ids {
		f.enqueue(id, "{}")
		errs[id] = putBackTag(marker) + ": parked"
	}
	f.failAll(errs)
}

func (f *fixture) wake(jobs ...core.ParkedJob) []core.WakeResult {
	f.Helper()
	results, err := (&waker{rdb: f.rdb, log: zap.NewNop()}).Wake(f.Context(), jobs)
	f.must(err)
	return results
}

func TestWokenTasksPassTheBacklogInTheOrderOfTheirWakes(t *testing.T) {
	f := newFixture(t)
	f.putBack("a", "b", "c", "d")
	f.enqueue("backlog", "{}")
	f.wake(parked("default", "c"), parked("default", "a"))
	f.wake(parked("default", "d"))
	f.wake(parked("default", "c"), parked("default", "b")) // c's is a repeat

	delivered := make(chan string, 10)
	f.serve(asynq.Config{Concurrency: 1}, func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		delivered <- id
		return nil
	})
	for _, want := range []string{"c", "a", "d", "b", "backlog"} {
		if got := testserver.Receive(t, delivered); got != want {
			t.Fatalf("delivered %q, want %q", got, want)
		}
	}
}

func TestTaskThatWasWokenOnceDoesNotStayAhead(t *testing.T) {
	f := newFixture(t)
	f.putBack("old", "new")
	f.wake(parked("default", "old"))
	f.failAll(map[string]string{"old": "a real failure"})
	f.must(f.inspector.RunTask("default", "old"))
	f.wake(parked("default", "new"))
	if pending, err := f.inspector.ListPendingTasks("default"); err != nil || len(pending) != 2 || pending[0].ID != "new" {
		t.Errorf("pending = %v, %v; want the newly woken task first", pending, err)
	}
}

func TestWakeMovesOnlyATaskThatItsParkPutBack(t *testing.T) {
	f := newFixture(t)
	tag := putBackTag(marker)
	errs := map[string]string{
		"parked": tag, "wrapped": "outer middleware: " + tag, "elsewhere": tag, "archived": tag, "deleted": tag,
		"reparked": putBackTag(marker + "0"), "failed": "a real failure",
	}
	for id := range errs {
		queue := "default"
		if id == "elsewhere" {
			queue = "other"
		}
		// The payload must not be mistaken for the error.
		f.enqueue(id, fmt.Sprintf("%300s", tag), asynq.Queue(queue))
	}
	f.failAll(errs)
	f.must(f.inspector.ArchiveTask("default", "archived"))
	f.must(f.inspector.DeleteTask("default", "deleted"))
	f.enqueue("scheduled", "{}", asynq.ProcessIn(time.Hour))
	f.enqueue("pending", "{}")
	f.enqueue("completed", "{}", asynq.Queue("live"))
	f.enqueue("active", "{}", asynq.Queue("live"))
	f.serve(asynq.Config{Queues: map[string]int{"live": 1}}, func(ctx context.Context, _ *asynq.Task) error {
		if id, _ := asynq.GetTaskID(ctx); id == "active" {
			<-t.Context().Done()
		}
		return nil
	})
	f.await("live", "completed", asynq.TaskStateCompleted)
	f.await("live", "active", asynq.TaskStateActive)

	cases := []struct {
		queue, id string
		result    core.WakeResult
		state     asynq.TaskState
	}{
		{"default", "parked", core.WakeDone, asynq.TaskStatePending},
		{"other", "elsewhere", core.WakeDone, asynq.TaskStatePending},
		{"default", "wrapped", core.WakeDone, asynq.TaskStatePending},
		{"default", "pending", core.WakeDone, asynq.TaskStatePending},
		{"default", "reparked", core.WakeDone, asynq.TaskStateRetry},
		{"live", "active", core.WakeLater, asynq.TaskStateActive},
		{"default", "failed", core.WakeGone, asynq.TaskStateRetry},
		{"default", "archived", core.WakeGone, asynq.TaskStateArchived},
		{"default", "scheduled", core.WakeGone, asynq.TaskStateScheduled},
		{"live", "completed", core.WakeGone, asynq.TaskStateCompleted},
		{"default", "deleted", core.WakeGone, 0},
	}
	var jobs []core.ParkedJob
	for _, tc := range cases {
		jobs = append(jobs, parked(tc.queue, tc.id))
	}
	for i, result := range f.wake(jobs...) {
		tc := cases[i]
		if state := f.state(tc.queue, tc.id); result != tc.result || state != tc.state {
			t.Errorf("%s: result %d and state %d, want %d and %d", tc.id, result, state, tc.result, tc.state)
		}
	}
	if info, err := f.inspector.GetQueueInfo("default"); err != nil || info.Pending != 3 || info.Retry != 2 {
		t.Errorf("queue = %+v, %v; want 3 pending and 2 to retry", info, err)
	}
}

func TestWakeLeavesAnUnknownLayoutAlone(t *testing.T) {
	f := newFixture(t)
	f.putBack("message", "state", "set")
	ctx, prefix := t.Context(), "asynq:{default}:"
	f.must(f.rdb.HSet(ctx, prefix+"t:message", "msg", `{"error":"`+putBackTag(marker)+`"}`).Err())
	f.must(f.rdb.HSet(ctx, prefix+"t:state", "state", "hibernating").Err())
	f.must(f.rdb.ZRem(ctx, prefix+"retry", "set").Err())
	f.must(f.rdb.Set(ctx, prefix+"t:key", "a string", 0).Err())

	results := f.wake(parked("default", "message"), parked("default", "state"), parked("default", "set"), parked("default", "key"))
	if !slices.Equal(results, slices.Repeat([]core.WakeResult{core.WakeDone}, 4)) || f.rdb.Exists(ctx, prefix+"pending").Val() != 0 {
		t.Errorf("results = %v, pending = %v", results, f.rdb.LRange(ctx, prefix+"pending", 0, -1).Val())
	}
}

func TestWakeOnTheWrongRedisWarnsAndDropsNoPlace(t *testing.T) {
	f := newFixture(t)
	sink, logs := observer.New(zap.WarnLevel)
	w := &waker{rdb: f.rdb, log: zap.New(sink)}
	for range 2 {
		if results, err := w.Wake(t.Context(), []core.ParkedJob{parked("default", "a")}); err != nil || results[0] != core.WakeDone {
			t.Fatalf("Wake = %v, %v", results, err)
		}
	}
	if logs.Len() != 1 {
		t.Errorf("logged %v, want one warning", logs.All())
	}
}

func TestDefaultNamespaceDependsOnTheDatabaseAlone(t *testing.T) {
	namespace := func(addr string, db int) string {
		rdb := redis.NewClient(&redis.Options{Addr: addr, DB: db}) // never connects
		defer rdb.Close()
		return defaultNamespace(rdb)
	}
	if a, b, c := namespace("localhost:1", 0), namespace("127.0.0.1:1", 0), namespace("localhost:1", 3); a != b || c != "asynq:3" {
		t.Errorf("namespaces = %q, %q, %q", a, b, c)
	}
}
