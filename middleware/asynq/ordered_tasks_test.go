package asynqlock

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestAHaltEndsWhenItsTaskIsPushedOutOfTheArchive(t *testing.T) {
	p := newProducer(t, WithHaltOnFailure())
	p.add("halts", asynq.ProcessIn(time.Hour))
	p.add("next")
	expect.OK(p, p.inspector.ArchiveTask("default", "halts"))
	ran := p.work(p.mw.Configure(asynq.Config{}))
	logged := func(message string) func() bool {
		return func() bool { return p.logs.FilterMessage(message).Len() == 1 }
	}
	testserver.Eventually(t, "the halt", logged("lock halted"))
	// This is all that the Inspector does to the tasks that it trims.
	expect.OK(p, p.rdb.ZRem(t.Context(), queuePrefix("default")+"archived", "halts").Err())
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

// Behind a running task, nobody knows whether the one with a deadline can start in time.
func TestLatestGivesWayToATaskWithADeadlineOnceNothingRunsAhead(t *testing.T) {
	p := newProducer(t, WithPolicy(core.PolicyLatest))
	ran, finish := make(chan string, 3), make(chan struct{})
	p.serve(p.mw.Configure(asynq.Config{Concurrency: 2}), p.mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		ran <- id
		<-finish
		return nil
	})).ProcessTask)
	p.add("first")
	wantRuns(t, ran, "first")
	p.add("later", asynq.ProcessIn(time.Hour))
	p.add("now", asynq.Deadline(time.Now().Add(time.Hour)))
	p.await("default", "now", asynq.TaskStateRetry)
	close(finish)
	wantRuns(t, ran, "now")
}

func TestATaskThatSucceedsAfterAWrongRescueDoesNotRunAgain(t *testing.T) {
	p := newProducer(t)
	ran, finish := make(chan string, 3), make(chan struct{})
	p.serve(p.mw.Configure(asynq.Config{Concurrency: 2}), p.mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		ran <- id
		<-finish
		return nil
	})).ProcessTask)
	p.add("a", asynq.Retention(time.Hour))
	p.add("b")
	wantRuns(t, ran, "a")
	p.rescue("a")
	p.await("default", "a", asynq.TaskStateRetry) // its second delivery waits for the lock
	close(finish)
	wantRuns(t, ran, "b")
	if p.await("default", "a", asynq.TaskStateCompleted); len(ran) > 0 {
		t.Errorf("%s ran again", <-ran)
	}
}

// rescue rescues a running task. Those behind it may be active too, while they wait in their workers.
func (p producer) rescue(id string) {
	p.Helper()
	testserver.Eventually(p, "a rescue", func() bool { // asynq may extend its lease in between
		running, err := p.mw.sequencer.Running(p.Context())
		expect.OK(p, err)
		at := slices.IndexFunc(running, func(job jobdriver.OrderedJob) bool { return job.ID == id })
		if at < 0 {
			p.Fatalf("task %s is not running, and these are: %v", id, running)
		}
		rescued, err := p.mw.sequencer.Rescue(p.Context(), running[at])
		expect.OK(p, err)
		return rescued
	})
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
	p.rescue("task")
	info, err := p.inspector.GetTaskInfo("default", "task")
	if err != nil || info.State != asynq.TaskStatePending || info.Retried != 1 || info.MaxRetry != 3 || time.Since(info.LastFailedAt) > time.Minute {
		t.Errorf("the task is %+v, %v", info, err)
	}
}
