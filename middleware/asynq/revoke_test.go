package asynqlock

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestATaskWithNoRetryLeftIsParkedAndOutwaitsItsTimeout(t *testing.T) {
	for name, configured := range map[string]bool{"configured": true, "not configured": false} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			release := f.hold("sync")
			mw := New(f.locks, f.rdb, TaskType(), WithParking(core.WithBackstop(time.Hour)))
			cfg := asynq.Config{Concurrency: 1}
			if configured {
				cfg = mw.Configure(cfg)
			}
			ended := make(chan context.Context, 2)
			f.serve(cfg, func(ctx context.Context, task *asynq.Task) error {
				ended <- ctx
				return mw.Wrap(succeed).ProcessTask(ctx, task)
			})
			f.enqueue("task", "{}", asynq.MaxRetry(0), asynq.Timeout(2*time.Second))
			f.await("default", "task", asynq.TaskStateRetry)
			if record := f.record("task"); record != (Record{Parked: true, Lock: "sync"}) {
				t.Errorf("record = %+v", record)
			}
			deadline, _ := testserver.Receive(t, ended).Deadline()
			time.Sleep(time.Until(deadline))
			release()
			f.await("default", "task", asynq.TaskStateCompleted)
			if info, err := f.inspector.GetQueueInfo("default"); err != nil || info.Archived+info.Failed != 0 {
				t.Errorf("the queue is %+v, %v", info, err)
			}
			if left := f.rdb.Keys(t.Context(), "asynq:{default}:qlock:*").Val(); len(left) > 0 {
				t.Errorf("these keys are left: %q", left)
			}
		})
	}
}

// revoked leaves a task as a worker does that dies after asynq has revoked it.
func (f *fixture) revoked(id string, due time.Time) {
	f.Helper()
	f.enqueue(id, "{}", asynq.MaxRetry(0))
	_, err := tasks{f.rdb}.copies(f.Context(), "default", "save", id, "token of "+id, putBackTag(marker), due.Unix())
	expect.OK(f, errors.Join(err, f.inspector.DeleteTask("default", id)))
}

func TestAWakeRestoresATaskThatACrashLeftRevoked(t *testing.T) {
	f := newFixture(t)
	f.revoked("task", time.Now().Add(time.Hour))
	results, err := f.newWaker(f.rdb).Wake(t.Context(), []jobdriver.ParkedJob{parked("default", "task")})
	if state := f.state("default", "task"); err != nil || results[0] != jobdriver.WakeDone || state != asynq.TaskStatePending {
		t.Errorf("the wake gave %v, %v, and left the task %v", results, err, state)
	}
}

func TestAServerRestoresATaskThatACrashLeftRevokedAndNobodyWakes(t *testing.T) {
	f := newFixture(t)
	f.revoked("task", time.Now())
	mw := New(f.locks, f.rdb, TaskType())
	f.serve(mw.Configure(asynq.Config{}), mw.Wrap(succeed).ProcessTask)
	f.await("default", "task", asynq.TaskStateCompleted)
}

func TestACopyDoesNotBringBackATaskThatWasRequeuedAndSucceeded(t *testing.T) {
	f := newFixture(t)
	_, err := asynq.NewClientFromRedisClient(f.rdb).Enqueue(asynq.NewTask("sync", nil), asynq.TaskID("task"), asynq.MaxRetry(0))
	expect.OK(f, err)
	mw := New(f.locks, f.rdb, TaskType())
	_, err = mw.tasks.copies(t.Context(), "default", "save", "task", "token", putBackTag(marker), 0)
	expect.OK(f, err)
	f.serve(asynq.Config{}, mw.Wrap(succeed).ProcessTask)
	f.await("default", "task", 0)
	_, err = mw.tasks.copies(t.Context(), "default", "resolve")
	if state := f.state("default", "task"); err != nil || state != 0 {
		t.Errorf("the task is %v, %v", state, err)
	}
}
