package asynqlock

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

func TestANewTaskIsPassedOnlyOnce(t *testing.T) {
	f := newFixture(t)
	f.putBack("a", "b", "c", "d")
	for _, id := range ids("new", 3) {
		f.enqueue(id, "{}")
	}
	f.rdb.HDel(f.Context(), taskKey("default", ids("new", 1)[0]), "pending_since") // as after a shutdown
	f.wake(parked("default", "a"))
	f.wake(parked("default", "b"))
	f.wake(parked("default", "c"), parked("default", "d"))
	news := ids("new", 3)
	if got, want := f.pending(), []string{"a", news[0], "b", news[1], news[2], "c", "d"}; !slices.Equal(got, want) {
		t.Errorf("the queue is %v, want %v", got, want)
	}
}

func TestAPageIsParkedAsItsDeliveriesWouldHaveIt(t *testing.T) {
	f := newFixture(t)
	mw := New(f.locks, f.rdb, TaskType())
	w := f.newWaker(f.rdb)
	w.guard = mw.guard
	expect.OK(f, mw.Wrap(succeed).ProcessTask(f.Context(), asynq.NewTask("sync", nil)))
	f.enqueue("last attempt", "{}", asynq.MaxRetry(0))
	f.enqueue("deleted", "{}")
	f.enqueue("expired", "{}", asynq.Deadline(time.Now().Add(-time.Hour)))
	f.enqueue("beyond", "{}")

	f.rdb.HDel(f.Context(), taskKey("default", "last attempt"), "pending_since") // as after an operator's retry
	page, err := w.Peek(f.Context(), "default", 3)
	expect.OK(f, err)
	expect.Equal(f, "more", page.More, true)
	expect.Equal(f, "names", page.Jobs[0].Name+","+page.Jobs[1].Name+","+page.Jobs[2].Name, "sync,sync,")
	expect.Equal(f, "last attempts", [2]bool{page.Jobs[0].LastAttempt, page.Jobs[1].LastAttempt}, [2]bool{true, false})

	// Its place is there before it is parked, so its turn can come first.
	early := jobdriver.ParkedJob{Job: page.Jobs[0].Job, Marker: "m.1", Lock: "sync"}
	expect.Equal(f, "an early wake", f.wake(early)[0], jobdriver.WakeLater)
	expect.OK(f, f.inspector.DeleteTask("default", "deleted"))
	back := &core.PutBack{Marker: "m.1", Lock: "sync", Namespace: "n", Delay: time.Hour}
	done, err := page.PutBack(context.Background(), []*core.PutBack{back, back, nil})
	expect.OK(f, err)
	expect.Equal(f, "put back", [3]bool(done), [3]bool{true, false, false})
	expect.Equal(f, "record", f.record("last attempt"), Record{Parked: true, Lock: "sync"})
	expect.Equal(f, "a later wake", f.wake(early)[0], jobdriver.WakeDone)
	if got, want := f.pending(), []string{"last attempt", "expired", "beyond"}; !slices.Equal(got, want) {
		t.Errorf("the queue is %v, want %v", got, want)
	}
}

func TestALockFuncKnowsTheQueueOfATaskThatIsNotDelivered(t *testing.T) {
	f := newFixture(t)
	var queue string
	mw := New(f.locks, f.rdb, TaskType(), WithLockFunc(func(ctx context.Context, _ *asynq.Task) ([]core.Option, error) {
		queue = QueueName(ctx)
		return nil, nil
	}))
	w := f.newWaker(f.rdb)
	w.guard = mw.guard
	f.enqueue("urgent", "{}", asynq.Queue("critical"))
	page, err := w.Peek(f.Context(), "critical", 1)
	expect.OK(f, err)
	expect.Equal(f, "its queue", queue, "critical")
	expect.Equal(f, "its lock", page.Jobs[0].Name, "sync")
}

func TestAStoredTaskHasTheHeadersOfADeliveredOne(t *testing.T) {
	text := func(to []byte, field protowire.Number, value string) []byte {
		return protowire.AppendString(protowire.AppendTag(to, field, protowire.BytesType), value)
	}
	task := parseMessage(text(text(nil, typeField, "sync"), headersField, string(text(text(nil, 1, "tenant"), 2, "7")))).task
	expect.Equal(t, "type", task.Type(), "sync")
	// "make versions" runs this on an asynq that has them.
	if newer, hasHeaders := any(task).(interface{ Headers() map[string]string }); hasHeaders {
		expect.Equal(t, "header", newer.Headers()["tenant"], "7")
	}
}
