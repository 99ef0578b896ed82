package recipes

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"github.com/riverqueue/river/rivertype"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rig struct {
	*testing.T
	rdb    *redis.Client
	locks  *core.Client
	client *asynq.Client
}

func newRig(t *testing.T) rig {
	t.Parallel()
	rdb := testserver.StartRedis(t).Client(t)
	return rig{t, rdb, locktest.Client(t, rdb), asynq.NewClientFromRedisClient(rdb)}
}

func (r rig) serve(mw *asynqlock.Middleware, handler asynq.HandlerFunc) {
	server := asynq.NewServerFromRedisClient(r.rdb, mw.Configure(asynq.Config{
		Concurrency: 4, Queues: map[string]int{"default": 1, "critical": 1}, LogLevel: asynq.FatalLevel, DelayedTaskCheckInterval: 100 * time.Millisecond,
	}))
	expect.OK(r, server.Start(mw.Wrap(handler)))
	r.Cleanup(server.Shutdown)
}

func (r rig) enqueue(taskType, payload string, opts ...asynq.Option) {
	_, err := r.client.Enqueue(asynq.NewTask(taskType, []byte(payload)), opts...)
	expect.OK(r, err)
}

func TestATransferHoldsBothAccounts(t *testing.T) {
	r, both := newRig(t), make(chan bool, 1)
	r.serve(transfers(r.locks, r.rdb), func(ctx context.Context, _ *asynq.Task) error {
		lease, _ := core.FromContext(ctx)
		both <- lease.TokenFor("account:7") != 0 && lease.TokenFor("account:3") != 0
		return nil
	})
	r.enqueue("transfer", `{"from": 7, "to": 3}`)
	if !testserver.Receive(t, both) {
		t.Error("the transfer ran without both locks")
	}
}

func TestAVendorsRefusalPausesOnlyItsCalls(t *testing.T) {
	r, ran, statuses := newRig(t), make(chan string, 3), make(chan int, 2)
	statuses <- http.StatusTooManyRequests
	statuses <- http.StatusOK
	r.serve(vendorCalls(r.locks, r.rdb), func(_ context.Context, task *asynq.Task) error {
		if ran <- task.Type(); task.Type() != "invoice:send" {
			return nil
		}
		return vendorOutcome(&http.Response{StatusCode: <-statuses, Header: http.Header{"Retry-After": {"3600"}}})
	})
	r.enqueue("invoice:send", `{"account_id": 7}`)
	testserver.Eventually(t, "the pause", func() bool { return locktest.Inspect(t, r.locks, "vendor:acme").Paused > 0 })
	r.enqueue("report", `{"account_id": 7}`)
	order := []string{testserver.Receive(t, ran), testserver.Receive(t, ran)}
	expect.OK(r, r.locks.Pause(t.Context(), "vendor:acme", 0))
	if order = append(order, testserver.Receive(t, ran)); !slices.Equal(order, []string{"invoice:send", "report", "invoice:send"}) {
		t.Errorf("the tasks ran as %v", order)
	}
}

func TestPrioritiesCarryIntoTheLine(t *testing.T) {
	r := newRig(t)
	lease := locktest.Hold(t, r.locks, "k")
	r.serve(asynqlock.New(r.locks, r.rdb, asynqlock.TaskType(), asynqlock.WithLockFunc(asynqPriority), asynqlock.WithParking(core.WithWaitSlots(0))),
		func(context.Context, *asynq.Task) error { return nil })
	opts, err := riverPriority(t.Context(), &rivertype.JobRow{Priority: 4})
	expect.OK(r, err)
	locktest.Wait(t, r.locks, "k", opts...)
	r.enqueue("k", "")
	r.enqueue("k", "", asynq.Queue("critical"))
	testserver.Eventually(t, "both to park", func() bool { return locktest.Inspect(t, r.locks, "k").Parked == 2 })
	var priorities []int
	for request, err := range r.locks.Line(t.Context(), "k") {
		expect.OK(r, err)
		priorities = append(priorities, request.Priority)
	}
	if !slices.Equal(priorities, []int{10, 0, -3}) {
		t.Errorf("the line has the priorities %v", priorities)
	}
	expect.OK(r, lease.Release(t.Context()))
}

func TestOnlyTheLastEditIsIndexed(t *testing.T) {
	r, ran := newRig(t), make(chan string, 3)
	mw := debouncer(r.locks, r.rdb)
	const last = `{"id": 7, "edit": 3}`
	for _, payload := range []string{`{"id": 7, "edit": 1}`, `{"id": 7, "edit": 2}`, last} {
		expect.OK(r, edited(t.Context(), mw, r.client, []byte(payload), time.Second))
	}
	r.serve(mw, func(_ context.Context, task *asynq.Task) error { ran <- string(task.Payload()); return nil })
	if got := testserver.Receive(t, ran); got != last {
		t.Errorf("%s was indexed first", got)
	}
}

func TestAPushCancelsThePreviewOfTheLast(t *testing.T) {
	r, started, causes := newRig(t), make(chan struct{}), make(chan error, 2)
	r.serve(previews(r.locks, r.rdb), func(ctx context.Context, task *asynq.Task) error {
		if strings.Contains(string(task.Payload()), "old") {
			close(started)
			<-ctx.Done()
		}
		causes <- context.Cause(ctx)
		return ctx.Err()
	})
	r.enqueue("preview", `{"branch": "main", "commit": "old"}`)
	testserver.Receive(t, started)
	r.enqueue("preview", `{"branch": "main", "commit": "new"}`)
	for _, want := range []error{core.ErrSuperseded, nil} {
		if got := testserver.Receive(t, causes); !errors.Is(got, want) {
			t.Errorf("a build ended with %v, want %v", got, want)
		}
	}
}

func TestAVendorsRetryAfterBecomesAPause(t *testing.T) {
	err := vendorOutcome(&http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"30"}}})
	var pause *core.PauseError
	if !errors.As(err, &pause) || pause.Name != "vendor:acme" || pause.For != 30*time.Second {
		t.Errorf("got %v", err)
	}
}
