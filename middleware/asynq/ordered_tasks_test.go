package asynqlock

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAHaltEndsWhenItsTaskIsPushedOutOfTheArchive(t *testing.T) {
	p := newProducer(t, WithHaltOnFailure())
	p.add("halts", asynq.ProcessIn(time.Hour))
	p.add("next")
	p.must(p.inspector.ArchiveTask("default", "halts"))
	ran := p.work(p.mw.Configure(asynq.Config{}))
	logged := func(message string) func() bool {
		return func() bool { return p.logs.FilterMessage(message).Len() == 1 }
	}
	testserver.Eventually(t, "the halt", logged("lock halted"))
	// This is all that the Inspector does to the tasks that it trims.
	p.must(p.rdb.ZRem(t.Context(), queuePrefix("default")+"archived", "halts").Err())
	wantRuns(t, ran, "next")
	testserver.Eventually(t, "the end of the halt", logged("lock resumed"))
}

func TestLatestDoesNotGiveWayToATaskThatCannotStart(t *testing.T) {
	p := newProducer(t, WithPolicy(core.PolicyLatest))
	p.add("runs")
	p.add("past its deadline", asynq.Deadline(time.Now().Add(-time.Minute)))
	p.add("due after its deadline", asynq.ProcessIn(4*time.Second), asynq.Deadline(time.Now().Add(3*time.Second)))
	wantRuns(t, p.work(p.mw.Configure(asynq.Config{Concurrency: 1})), "runs")
}

func TestATaskThatIsSkippedUndeliveredEndsAsAsynqWouldEndIt(t *testing.T) {
	p := newProducer(t, WithPolicy(core.PolicyLatest))
	p.add("kept", asynq.ProcessIn(time.Hour), asynq.Retention(time.Hour))
	p.add("unique", asynq.ProcessIn(time.Hour), asynq.Unique(2*time.Hour))
	p.add("runs")
	wantRuns(t, p.work(p.mw.Configure(asynq.Config{})), "runs")
	p.await("default", "runs", 0)

	kept, err := p.inspector.ListCompletedTasks("default")
	if err != nil || len(kept) != 1 || time.Since(kept[0].CompletedAt) > time.Minute || !RecordOf(kept[0]).Skipped {
		t.Errorf("the completed tasks are %+v, %v", kept, err)
	}
	if info, err := p.inspector.GetQueueInfo("default"); err != nil || info.Processed != 3 || info.Size != 1 {
		t.Errorf("the queue is %+v, %v", info, err)
	}
	if _, err := p.try(nil, asynq.Unique(time.Hour)); err != nil {
		t.Errorf("a task like the unique one got %v", err)
	}
}

func TestATaskIsRescuedOnlyWhileItsHeartbeatStandsStill(t *testing.T) {
	p := newProducer(t)
	p.add("task", asynq.MaxRetry(3))
	finish := make(chan struct{})
	defer close(finish)
	p.serve(asynq.Config{Concurrency: 1}, func(context.Context, *asynq.Task) error { <-finish; return nil })
	p.await("default", "task", asynq.TaskStateActive)
	running, err := p.mw.sequencer.Running(t.Context())
	if err != nil || len(running) != 1 {
		t.Fatalf("the running tasks are %+v, %v", running, err)
	}
	stale := running[0]
	stale.Heartbeat = "1"
	if rescued, err := p.mw.sequencer.Rescue(t.Context(), stale); rescued || err != nil {
		t.Errorf("a rescue with an earlier heartbeat gave %t, %v", rescued, err)
	}
	testserver.Eventually(t, "a rescue", func() bool { // asynq may extend its lease in between
		running, err := p.mw.sequencer.Running(t.Context())
		rescued, failure := p.mw.sequencer.Rescue(t.Context(), running[0])
		p.must(errors.Join(err, failure))
		return rescued
	})
	info, err := p.inspector.GetTaskInfo("default", "task")
	if err != nil || info.State != asynq.TaskStatePending || info.Retried != 1 || info.MaxRetry != 3 || time.Since(info.LastFailedAt) > time.Minute {
		t.Errorf("the task is %+v, %v", info, err)
	}
}
