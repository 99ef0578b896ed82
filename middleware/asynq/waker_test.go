package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// These tests pin what the waker knows of asynq's keys: every task in them got
// into its state through asynq itself.

const marker = "m1"

func parked(queue, id string) jobdriver.ParkedJob {
	return jobdriver.ParkedJob{Job: jobdriver.Job{Queue: queue, ID: id}, Marker: marker, Lock: "sync"}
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

func (f *fixture) newWaker(rdb redis.UniversalClient) *waker {
	return &waker{tasks: tasks{rdb}, setup: &setup{tasks: tasks{rdb}, log: logging.Misconfigured(f.locks.Logger(), logging.Once)}}
}

func (f *fixture) wake(jobs ...jobdriver.ParkedJob) []jobdriver.WakeResult {
	f.Helper()
	results, err := f.newWaker(f.rdb).Wake(f.Context(), jobs)
	expect.OK(f, err)
	return results
}

func TestWokenTasksPassTheBacklogOnceInTheOrderOfTheirWakes(t *testing.T) {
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
	for _, want := range []string{"c", "a", "backlog", "d", "b"} {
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
	expect.OK(f, f.inspector.RunTask("default", "old"))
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
	expect.OK(f, f.inspector.ArchiveTask("default", "archived"))
	expect.OK(f, f.inspector.DeleteTask("default", "deleted"))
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
		result    jobdriver.WakeResult
		state     asynq.TaskState
	}{
		{"default", "parked", jobdriver.WakeDone, asynq.TaskStatePending},
		{"other", "elsewhere", jobdriver.WakeDone, asynq.TaskStatePending},
		{"default", "wrapped", jobdriver.WakeDone, asynq.TaskStatePending},
		{"default", "pending", jobdriver.WakeLater, asynq.TaskStatePending},
		{"default", "reparked", jobdriver.WakeDone, asynq.TaskStateRetry},
		{"live", "active", jobdriver.WakeLater, asynq.TaskStateActive},
		{"default", "failed", jobdriver.WakeGone, asynq.TaskStateRetry},
		{"default", "archived", jobdriver.WakeGone, asynq.TaskStateArchived},
		{"default", "scheduled", jobdriver.WakeGone, asynq.TaskStateScheduled},
		{"live", "completed", jobdriver.WakeGone, asynq.TaskStateCompleted},
		{"default", "deleted", jobdriver.WakeGone, 0},
	}
	var jobs []jobdriver.ParkedJob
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
	expect.OK(f, f.rdb.HSet(ctx, prefix+"t:message", "msg", `{"error":"`+putBackTag(marker)+`"}`).Err())
	expect.OK(f, f.rdb.HSet(ctx, prefix+"t:state", "state", "hibernating").Err())
	expect.OK(f, f.rdb.ZRem(ctx, prefix+"retry", "set").Err())
	expect.OK(f, f.rdb.Set(ctx, prefix+"t:key", "a string", 0).Err())

	results := f.wake(parked("default", "message"), parked("default", "state"), parked("default", "set"), parked("default", "key"))
	if !slices.Equal(results, slices.Repeat([]jobdriver.WakeResult{jobdriver.WakeDone}, 4)) || f.rdb.Exists(ctx, prefix+"pending").Val() != 0 {
		t.Errorf("results = %v, pending = %v", results, f.rdb.LRange(ctx, prefix+"pending", 0, -1).Val())
	}
}

func ids(prefix string, n int) []string {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprint(prefix, i)
	}
	return list
}

func inBulk(ids ...string) (jobs []jobdriver.ParkedJob) {
	for _, id := range ids {
		job := parked("default", id)
		job.Bulk = true
		jobs = append(jobs, job)
	}
	return jobs
}

// pending lists the pending tasks in the order in which asynq will deliver them.
func (f *fixture) pending() []string {
	list, err := f.rdb.LRange(f.Context(), "asynq:{default}:pending", 0, -1).Result()
	expect.OK(f, err)
	slices.Reverse(list)
	return list
}

func TestBulkWakesKeepTheirOrderBehindThoseWokenForTheirTurn(t *testing.T) {
	// The script inserts in one way before a short backlog, and in another before a long one.
	for _, n := range []int{0, 1, 300} {
		t.Run(fmt.Sprint("backlog of ", n), func(t *testing.T) {
			f := newFixture(t)
			turn, bulk, backlog := ids("turn", 3), ids("bulk", 400), ids("backlog", n)
			f.putBack(slices.Concat(turn, bulk)...)
			for _, id := range backlog {
				f.enqueue(id, "{}")
			}
			f.wake(append(inBulk(bulk[:10]...), parked("default", turn[0]))...)
			for batch := range slices.Chunk(bulk[10:], 64) {
				f.wake(inBulk(batch...)...)
				f.wake(parked("default", turn[1]))
			}
			f.wake(parked("default", turn[2]), parked("default", turn[2]))
			// The last wake would have been the second to pass the first bulk task.
			if got, want := f.pending(), slices.Concat(turn[:2], bulk[:1], turn[2:], bulk[1:], backlog); !slices.Equal(got, want) {
				t.Errorf("pending = %v, want %v", got, want)
			}
		})
	}
}

func TestWakeDoesNotLowerTheQueuesLatency(t *testing.T) {
	f := newFixture(t)
	f.putBack("bulk", "turn")
	f.enqueue("backlog", "{}")
	expect.OK(f, f.rdb.HIncrBy(t.Context(), "asynq:{default}:t:backlog", "pending_since", -int64(time.Hour)).Err())
	for _, job := range append(inBulk("bulk"), parked("default", "turn")) {
		f.wake(job)
		if info, err := f.inspector.GetQueueInfo("default"); err != nil || info.Latency < time.Hour {
			t.Errorf("after waking %s the queue is %+v, %v; want the backlog's latency of an hour", job.ID, info, err)
		}
	}
}

func TestDeniedCommandNeitherLosesNorDoublesATask(t *testing.T) {
	f := newFixture(t)
	commands := map[string]bool{}
	for _, match := range regexp.MustCompile(`redis\.call\('(\w+)'`).FindAllStringSubmatch(source("message", "wake"), -1) {
		commands[match[1]] = true
	}
	f.server.Do(t, "acl", "setuser", "waker", "on", ">secret", "~*", "+@all")
	limited := f.newWaker(f.client(redis.Options{Username: "waker", Password: "secret"}))

	// Each command meets an empty list, a list of woken tasks, and a long backlog.
	for _, scene := range []struct{ woken, backlog int }{{0, 0}, {2, 0}, {2, 40}} {
		expect.OK(f, f.rdb.FlushAll(t.Context()).Err())
		all := slices.Concat(ids("woken", scene.woken), ids("parked", 2*len(commands)))
		f.putBack(all...)
		for _, id := range ids("backlog", scene.backlog) {
			f.enqueue(id, "{}")
			all = append(all, id)
		}
		f.wake(inBulk(all[:scene.woken]...)...)
		next := all[scene.woken:]
		for command := range commands {
			f.server.Do(t, "acl", "setuser", "waker", "+@all", "-"+command)
			before := f.pending()
			_, err := limited.Wake(t.Context(), inBulk(next[:2]...))
			if after := f.pending(); (err != nil) != slices.Equal(before, after) {
				t.Errorf("%+v without %s: error %v, and pending went from %v to %v", scene, command, err, before, after)
			}
			f.wantEachTaskOnce(all)
			if next = next[2:]; err == nil { // restore the scene
				for _, id := range all[scene.woken : len(all)-len(next)] {
					expect.OK(f, f.inspector.DeleteTask("default", id))
				}
				all = slices.Concat(all[:scene.woken], next)
			}
		}
	}
}

// wantEachTaskOnce checks that each task is listed once, and where its state says.
func (f *fixture) wantEachTaskOnce(all []string) {
	f.Helper()
	retry, err := f.rdb.ZRange(f.Context(), "asynq:{default}:retry", 0, -1).Result()
	expect.OK(f, err)
	pending := f.pending()
	if listed := slices.Concat(retry, pending); !slices.Equal(slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(all))) {
		f.Fatalf("retry = %v and pending = %v, want each of %v once", retry, pending, all)
	}
	for _, id := range all {
		if state := f.state("default", id); (state == asynq.TaskStatePending) != slices.Contains(pending, id) {
			f.Fatalf("%s is in the state %v, and pending = %v", id, state, pending)
		}
	}
}

func TestOnlyATaskThatStillWaitsWillRun(t *testing.T) {
	f := newFixture(t)
	f.putBack("parked", "woken", "archived", "deleted", "reused", "reused and active")
	f.enqueue("failed", "{}")
	f.failAll(map[string]string{"failed": "a real failure"})
	expect.OK(f, f.inspector.ArchiveTask("default", "archived"))
	for _, id := range []string{"deleted", "reused", "reused and active"} {
		expect.OK(f, f.inspector.DeleteTask("default", id))
	}
	f.enqueue("completed", "{}")
	f.enqueue("reused and active", "{}")
	f.enqueue("in a worker", "{}")
	f.serve(asynq.Config{Concurrency: 2}, func(ctx context.Context, _ *asynq.Task) error {
		if id, _ := asynq.GetTaskID(ctx); id != "completed" {
			<-t.Context().Done()
		}
		return nil
	})
	f.await("default", "in a worker", asynq.TaskStateActive) // which leaves no worker free
	f.enqueue("reused", "{}")
	f.wake(parked("default", "woken"))

	inWorker := jobdriver.ParkedJob{Job: jobdriver.Job{Queue: "default", ID: "in a worker"}}
	jobs := map[jobdriver.ParkedJob]bool{inWorker: true, parked("default", "parked"): true, parked("default", "woken"): true}
	for _, id := range []string{"archived", "deleted", "reused", "reused and active", "failed", "completed"} {
		jobs[parked("default", id)] = false
	}
	for job, want := range jobs {
		if got, err := f.newWaker(f.rdb).WillRun(t.Context(), job); got != want || err != nil {
			t.Errorf("%s: WillRun = %t, %v", job.ID, got, err)
		}
	}
}

func TestParkedTaskWillNotRunOnceItsDeadlineHasPassed(t *testing.T) {
	f := newFixture(t)
	deadline := time.Now().Add(3 * time.Second).Truncate(time.Second)
	f.enqueue("late", "{}", asynq.Deadline(deadline))
	f.failAll(map[string]string{"late": putBackTag(marker)})
	testserver.Eventually(t, "the task to be given up", func() bool {
		willRun, err := f.newWaker(f.rdb).WillRun(t.Context(), parked("default", "late"))
		expect.OK(f, err)
		return !willRun
	})
	if early := time.Until(deadline); early > 0 {
		t.Errorf("the task was given up %v before its deadline", early)
	}
}
