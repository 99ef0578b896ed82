package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

var (
	succeed     = asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil })
	alwaysPark  = WithParking(core.WithWaitSlots(0), core.WithBackstop(time.Hour))
	retryAtOnce = func(int, error, *asynq.Task) time.Duration { return 0 }
)

func TestPutBacksAreHiddenFromTheUsersHooksAndTheStatistics(t *testing.T) {
	f := newFixture(t)
	type userKey struct{}
	errReal := errors.New("a real failure")
	seen := make(chan error, 100)
	mw := New(f.locks, f.rdb, TaskType(), WithParking(core.WithWaitSlots(0), core.WithBackstop(100*time.Millisecond)))
	cfg := mw.Configure(asynq.Config{
		BaseContext:    func() context.Context { return context.WithValue(context.Background(), userKey{}, errReal) },
		IsFailure:      func(err error) bool { seen <- err; return true },
		RetryDelayFunc: func(_ int, err error, _ *asynq.Task) time.Duration { seen <- err; return time.Hour },
		ErrorHandler:   asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) { seen <- err }),
	})
	var deliveries atomic.Int32
	mux := asynq.NewServeMux()
	mux.Use(func(next asynq.Handler) asynq.Handler {
		return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
			deliveries.Add(1)
			return fmt.Errorf("outer middleware: %w", next.ProcessTask(ctx, task))
		})
	}, mw.Wrap)
	mux.HandleFunc("sync", func(ctx context.Context, _ *asynq.Task) error {
		err, _ := ctx.Value(userKey{}).(error)
		return err
	})
	release := f.hold("sync")
	f.serve(cfg, mux.ProcessTask)
	f.enqueue("task", "{}")
	testserver.Eventually(t, "several put-backs", func() bool { return deliveries.Load() > 3 })
	if info, err := f.inspector.GetQueueInfo("default"); err != nil || info.FailedTotal != 0 || len(seen) != 0 {
		t.Fatalf("queue = %+v, %v, and the hooks saw %d errors", info, err, len(seen))
	}

	release()
	for range 3 {
		if err := testserver.Receive(t, seen); !errors.Is(err, errReal) {
			t.Errorf("a hook saw %v", err)
		}
	}
	testserver.Eventually(t, "one failure with the user's delay", func() bool {
		info, err := f.inspector.GetTaskInfo("default", "task")
		return err == nil && info.Retried == 1 && time.Until(info.NextProcessAt) > 30*time.Minute
	})
}

func TestConfigureKeepsTheUsersCheckInterval(t *testing.T) {
	f := newFixture(t)
	mw := New(f.locks, f.rdb, TaskType())
	for given, want := range map[time.Duration]time.Duration{0: 50 * time.Millisecond, time.Second: time.Second} {
		if got := mw.Configure(asynq.Config{TaskCheckInterval: given}).TaskCheckInterval; got != want {
			t.Errorf("TaskCheckInterval %v became %v, want %v", given, got, want)
		}
	}
}

func TestPolicyReplaceInsideAnotherLockWarnsOfAPlainProducersTask(t *testing.T) {
	f := newFixture(t)
	mw := New(f.locks, f.rdb, TaskType(), WithPolicy(core.PolicyReplace))
	f.serve(mw.Configure(asynq.Config{}), func(ctx context.Context, task *asynq.Task) error {
		return f.locks.Do(ctx, "outer", func(ctx context.Context) error { return mw.Wrap(succeed).ProcessTask(ctx, task) })
	})
	f.enqueue("task", "{}")
	f.await("default", "task", asynq.TaskStateCompleted)
	f.wantOneWarning("replaces no other")
}

func TestTaskWaitsInItsWorkerWithoutConfigure(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	mw := New(f.locks, f.rdb, TaskType(), alwaysPark)
	mw.Configure(asynq.Config{}) // for some other server
	f.serve(asynq.Config{}, mw.Wrap(succeed).ProcessTask)
	f.enqueue("task", "{}")
	f.awaitLine(1)
	release()
	f.await("default", "task", asynq.TaskStateCompleted)
	f.enqueue("another", "{}")
	f.await("default", "another", asynq.TaskStateCompleted)
	f.wantOneWarning("Middleware.Configure")
	if info, err := f.inspector.GetQueueInfo("default"); err != nil || info.FailedTotal != 0 {
		t.Errorf("queue = %+v, %v", info, err)
	}
}

func TestAbandonedTaskKeepsItsLockAndItsNextDeliveryWaits(t *testing.T) {
	f := newFixture(t)
	var runs atomic.Int32
	var returned, overlapped atomic.Bool
	finish := make(chan struct{})
	mw := New(f.locks, f.rdb, TaskType(), alwaysPark)
	f.serve(mw.Configure(asynq.Config{RetryDelayFunc: retryAtOnce}), mw.Wrap(asynq.HandlerFunc(func(context.Context, *asynq.Task) error {
		if runs.Add(1) == 1 {
			<-finish
			returned.Store(true)
		}
		overlapped.CompareAndSwap(false, !returned.Load())
		return nil
	})).ProcessTask)
	f.enqueue("task", "{}", asynq.Timeout(2*time.Second))
	testserver.Eventually(t, "the first run", func() bool { return runs.Load() > 0 })
	f.awaitLine(1)
	close(finish)
	f.await("default", "task", asynq.TaskStateCompleted)
	if runs.Load() != 2 || overlapped.Load() {
		t.Errorf("%d runs, overlapped: %t", runs.Load(), overlapped.Load())
	}
}

func TestShortTimeoutSpendsNoRetryOnWaiting(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	// This lead would keep the task in its worker, but for its own deadline.
	mw := New(f.locks, f.rdb, TaskType(), WithParking(core.WithLead(time.Minute)))
	f.serve(mw.Configure(asynq.Config{Concurrency: 4}), mw.Wrap(succeed).ProcessTask)
	f.enqueue("task", "{}", asynq.Timeout(3*time.Second))
	f.await("default", "task", asynq.TaskStateRetry)
	release()
	f.await("default", "task", asynq.TaskStateCompleted)
	if info, err := f.inspector.GetTaskInfo("default", "task"); err != nil || info.Retried != 0 {
		t.Errorf("task = %+v, %v", info, err)
	}
}

func TestTaskWhoseDeadlinePassedWhileParkedDoesNotBlockTheLine(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	mw := New(f.locks, f.rdb, TaskType(), alwaysPark, WithParking(core.WithGrace(time.Hour)))
	f.serve(mw.Configure(asynq.Config{}), mw.Wrap(succeed).ProcessTask)
	deadline := time.Now().Add(3 * time.Second)
	f.enqueue("late", "{}", asynq.Deadline(deadline))
	f.await("default", "late", asynq.TaskStateRetry)
	f.enqueue("next", "{}")
	f.await("default", "next", asynq.TaskStateRetry)
	time.Sleep(time.Until(deadline))
	release() // asynq fails the woken task before the middleware sees it
	f.await("default", "next", asynq.TaskStateCompleted)
	if state := f.state("default", "late"); state == asynq.TaskStateCompleted {
		t.Error("the task ran past its deadline")
	}
}

func TestWaiterThatGetsItsTurnDuringShutdownFinishes(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	mw := New(f.locks, f.rdb, TaskType())
	stop := f.serve(asynq.Config{ShutdownTimeout: time.Hour}, mw.Wrap(succeed).ProcessTask) // so it waits in its worker
	f.enqueue("task", "{}")
	f.awaitLine(1)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		stop()
	}()
	release()
	testserver.Receive(t, stopped)
	if state := f.state("default", "task"); state != asynq.TaskStateCompleted {
		t.Errorf("state = %d, want completed", state)
	}
}

func TestOneIDInTwoQueuesHasTwoPlaces(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	mw := New(f.locks, f.rdb, TaskType(), alwaysPark)
	queues := map[string]int{"a": 1, "b": 1}
	f.serve(mw.Configure(asynq.Config{Queues: queues}), mw.Wrap(succeed).ProcessTask)
	for queue := range queues {
		f.enqueue("same", "{}", asynq.Queue(queue))
		f.await(queue, "same", asynq.TaskStateRetry)
	}
	release()
	for queue := range queues {
		f.await(queue, "same", asynq.TaskStateCompleted)
	}
}

func TestInnerMiddlewareParksThroughAnOuterOne(t *testing.T) {
	f := newFixture(t)
	release := f.hold("account:7")
	outer := New(f.locks, f.rdb, TaskType(), alwaysPark)
	inner := New(f.locks, f.rdb, PayloadField("account:", "id"), alwaysPark)
	f.serve(outer.Configure(asynq.Config{}), outer.Wrap(inner.Wrap(succeed)).ProcessTask)
	f.enqueue("blocked", `{"id": 7}`)
	f.await("default", "blocked", asynq.TaskStateRetry)
	f.enqueue("free", `{"id": 8}`)
	f.await("default", "free", asynq.TaskStateCompleted)
	f.enqueue("behind", `{"id": 7}`)
	f.await("default", "behind", asynq.TaskStateRetry)

	// On its way back in, the task must not lose its place to the outer middleware.
	before, err := f.inspector.GetTaskInfo("default", "blocked")
	expect.OK(f, err)
	expect.OK(f, f.inspector.RunTask("default", "blocked"))
	testserver.Eventually(t, "another park", func() bool {
		info, err := f.inspector.GetTaskInfo("default", "blocked")
		return err == nil && info.LastErr != before.LastErr
	})
	for first, err := range f.locks.Line(t.Context(), "account:7") {
		if err != nil || first.Job.ID != "blocked" {
			t.Errorf("first in line is %+v, %v", first, err)
		}
		break
	}
	release()
	f.await("default", "blocked", asynq.TaskStateCompleted)
}

func TestRemovedInnerMiddlewaresPlacesAreGivenUp(t *testing.T) {
	f := newFixture(t)
	release := f.hold("account:7")
	outer := New(f.locks, f.rdb, TaskType(), alwaysPark)
	inner := New(f.locks, f.rdb, PayloadField("account:", "id"), alwaysPark, WithParking(core.WithGrace(time.Hour)))
	stop := f.serve(outer.Configure(asynq.Config{}), outer.Wrap(inner.Wrap(succeed)).ProcessTask)
	f.park(`{"id": 7}`, "a", "b")
	stop()
	f.serve(outer.Configure(asynq.Config{}), outer.Wrap(succeed).ProcessTask)
	release()
	f.await("default", "b", asynq.TaskStateCompleted)
}

func TestTasksParkedWithATagAloneGiveUpTheirPlacesUnderANewKey(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	mw := New(f.locks, f.rdb, TaskType(), alwaysPark, WithParking(core.WithGrace(time.Hour)), WithNamespace("asynq:0"))
	stop := f.serve(mw.Configure(asynq.Config{}), func(ctx context.Context, task *asynq.Task) error {
		putBack := asPutBack(mw.Wrap(succeed).ProcessTask(ctx, task))
		return fmt.Errorf("asynqlock[%s]: %w", putBack.Marker, putBack)
	})
	f.park("{}", "a", "b")
	stop()
	if record := f.record("a"); record != (Record{Parked: true}) {
		t.Errorf("record = %+v", record)
	}
	next := New(f.locks, f.rdb, func(context.Context, *asynq.Task) (string, error) { return "", nil })
	f.serve(next.Configure(asynq.Config{}), next.Wrap(succeed).ProcessTask)
	release()
	f.await("default", "b", asynq.TaskStateCompleted)
}

func TestSkippedTaskIsMarkedUntilItIsRunAgain(t *testing.T) {
	f := newFixture(t)
	release := f.hold("sync")
	mw := New(f.locks, f.rdb, TaskType(), WithPolicy(core.PolicySkip))
	f.serve(mw.Configure(asynq.Config{}), mw.Wrap(succeed).ProcessTask)
	f.enqueue("task", "{}")
	f.await("default", "task", asynq.TaskStateCompleted)
	if record := f.record("task"); record != (Record{Skipped: true, Lock: "sync"}) {
		t.Errorf("record = %+v after the skip", record)
	}
	release()
	expect.OK(f, f.inspector.RunTask("default", "task"))
	f.await("default", "task", asynq.TaskStateCompleted)
	if record := f.record("task"); record != (Record{}) {
		t.Errorf("record = %+v after the run", record)
	}
}

func TestKeyAndOptionsDecideHowATaskRuns(t *testing.T) {
	f := newFixture(t)
	errUser := errors.New("no such plan")
	noKey := func(context.Context, *asynq.Task) (string, error) { return "", nil }
	options := func(err error, opts ...core.Option) Option {
		return WithLockFunc(func(context.Context, *asynq.Task) ([]core.Option, error) { return opts, err })
	}
	for name, tc := range map[string]struct {
		mw   *Middleware
		want string
	}{
		"a key":           {New(f.locks, f.rdb, TaskType()), "ran, locked: true"},
		"no key":          {New(f.locks, f.rdb, noKey), "ran, locked: false"},
		"a missing field": {New(f.locks, f.rdb, PayloadField("a:", "id")), `lock key: payload of "sync": field "id": missing`},
		"failing options": {New(f.locks, f.rdb, TaskType(), options(errUser)), "lock options: no such plan"},
		"invalid options": {New(f.locks, f.rdb, TaskType(), options(nil, core.WithLimit(-1))), core.ErrInvalid.Error()},
	} {
		err := tc.mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
			_, locked := core.FromContext(ctx)
			return fmt.Errorf("ran, locked: %t", locked)
		})).ProcessTask(t.Context(), asynq.NewTask("sync", []byte("{}")))
		if err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
}

func TestNewPanicsOnNonsense(t *testing.T) {
	f := newFixture(t)
	for name, build := range map[string]func(){
		"nil locks":       func() { New(nil, f.rdb, TaskType()) },
		"nil Redis":       func() { New(f.locks, nil, TaskType()) },
		"typed nil Redis": func() { New(f.locks, (*redis.Client)(nil), TaskType()) },
		"nil key":         func() { New(f.locks, f.rdb, nil) },
		"nil option":      func() { New(f.locks, f.rdb, TaskType(), nil) },
		"nil lock func":   func() { New(f.locks, f.rdb, TaskType(), WithLockFunc(nil)) },
		"negative TTL":    func() { New(f.locks, f.rdb, TaskType(), WithLock(core.WithTTL(-1))) },
		"unknown policy":  func() { New(f.locks, f.rdb, TaskType(), WithPolicy(99)) },
		"empty namespace": func() { New(f.locks, f.rdb, TaskType(), WithNamespace("")) },
		"zero delay":      func() { New(f.locks, f.rdb, TaskType(), WithPolicy(core.PolicyLatest), WithMaxDelay(0)) },
		"needless delay":  func() { New(f.locks, f.rdb, TaskType(), WithMaxDelay(time.Second)) },
		"negative grace":  func() { New(f.locks, f.rdb, TaskType(), WithParking(core.WithGrace(-1))) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if err, _ := recover().(error); !errors.Is(err, core.ErrInvalid) {
					t.Errorf("panicked with %v, want ErrInvalid", err)
				}
			}()
			build()
		})
	}
}
