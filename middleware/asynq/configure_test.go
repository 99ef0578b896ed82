package asynqlock

import (
	"context"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestATaskCountsAsOneBusyWorkerUntilAsynqGivesItUp(t *testing.T) {
	f := newFixture(t)
	outer := New(f.locks, f.rdb, ByType(map[string]KeyFunc{"other": TaskType()}))
	inner := New(f.locks, f.rdb, func(_ context.Context, task *asynq.Task) (string, error) { return string(task.Payload()), nil })
	busy := make(chan int64, 3)
	f.serve(inner.Configure(outer.Configure(asynq.Config{Concurrency: 1})), outer.Wrap(inner.Wrap(asynq.HandlerFunc(
		func(ctx context.Context, task *asynq.Task) error {
			busy <- configuredOf(ctx).workers.Busy.Load()
			if string(task.Payload()) == "outlives its time-out" {
				<-t.Context().Done()
			}
			return nil
		}))).ProcessTask)
	f.enqueue("1", "ends")
	f.enqueue("2", "outlives its time-out", asynq.Timeout(2*time.Second), asynq.MaxRetry(0))
	f.enqueue("3", "ends")
	for range cap(busy) {
		expect.Equal(t, "busy workers", testserver.Receive(t, busy), 1)
	}
}
