package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// producer enqueues tasks of the type "sync", which is also their lock's name.
type producer struct {
	*fixture
	mw     *Middleware
	client *asynq.Client
}

func newProducer(t *testing.T, opts ...Option) producer {
	f := newFixture(t)
	opts = append([]Option{WithPolicy(core.PolicyOrdered)}, opts...)
	return producer{f, New(f.locks, f.rdb, TaskType(), opts...), asynq.NewClientFromRedisClient(f.rdb)}
}

func (p producer) try(onTask []asynq.Option, onCall ...asynq.Option) (*asynq.TaskInfo, error) {
	return p.mw.Enqueue(p.Context(), p.client, asynq.NewTask("sync", nil, onTask...), onCall...)
}

func (p producer) add(id string, opts ...asynq.Option) {
	p.Helper()
	_, err := p.try(opts, asynq.TaskID(id))
	expect.OK(p, err)
}

func (p producer) wantSequence(want string) {
	p.Helper()
	jobs, err := p.mw.sequencer.List(p.Context(), "sync", nil, 100)
	expect.OK(p, err)
	var got []string
	for _, job := range jobs {
		got = append(got, job.ID+":"+string(job.State))
	}
	if strings.Join(got, " ") != want {
		p.Errorf("the sequence is %v, want %s", got, want)
	}
}

// work serves tasks, and yields the id of each that runs.
func (p producer) work(cfg asynq.Config) <-chan string {
	ran := make(chan string, 100)
	p.serve(cfg, p.mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		id, _ := asynq.GetTaskID(ctx)
		ran <- id
		return nil
	})).ProcessTask)
	return ran
}

func wantRuns(t *testing.T, ran <-chan string, ids ...string) {
	t.Helper()
	for _, want := range ids {
		if got := testserver.Receive(t, ran); got != want {
			t.Fatalf("%s ran, want %s", got, want)
		}
	}
}

func TestEnqueueKeepsEveryOptionOfTheTaskAndOfTheCall(t *testing.T) {
	p := newProducer(t)
	at := time.Now().Add(time.Hour).Truncate(time.Second)
	for _, where := range []string{"task", "call"} {
		p.add("first", asynq.Queue(where))
		opts := []asynq.Option{
			asynq.Queue(where), asynq.TaskID("mine"), asynq.ProcessAt(at), asynq.Unique(time.Minute),
			asynq.MaxRetry(7), asynq.Retention(time.Hour), asynq.Timeout(time.Minute),
		}
		onTask, onCall := opts, opts[:0]
		if where == "call" {
			onTask, onCall = nil, opts
		}
		_, err := p.try(onTask, onCall...)
		expect.OK(p, err)
		if _, err := p.try(onTask, append(slices.Clip(onCall), asynq.TaskID("twin"))...); !errors.Is(err, asynq.ErrDuplicateTask) {
			t.Errorf("a duplicate got %v", err)
		}
		if _, err := p.try(nil, asynq.Queue(where), asynq.TaskID("mine")); !errors.Is(err, asynq.ErrTaskIDConflict) {
			t.Errorf("a second task with one id got %v", err)
		}
		p.wantSequence("first:ready mine:deferred")
		unique := p.rdb.HGet(t.Context(), taskKey(where, "mine"), "unique_key").Val()
		if ttl := p.rdb.TTL(t.Context(), unique).Val(); ttl < time.Hour || ttl > time.Hour+time.Minute {
			t.Errorf("the task is unique for %v, want its delay and a minute", ttl)
		}

		expect.OK(p, p.inspector.DeleteTask(where, "first"))
		var info *asynq.TaskInfo
		testserver.Eventually(t, "the task to get its own time back", func() bool {
			info, err = p.inspector.GetTaskInfo(where, "mine")
			return err == nil && info.NextProcessAt.Equal(at)
		})
		if info.MaxRetry != 7 || info.Retention != time.Hour || info.Timeout != time.Minute {
			t.Errorf("the task is stored as %+v", info)
		}
		expect.OK(p, p.inspector.DeleteTask(where, "mine"))
		testserver.Eventually(t, "the sequence's keys to go", func() bool {
			return slices.Equal(p.rdb.Keys(t.Context(), "asynq:*order*").Val(), []string{spacesKey})
		})
	}
}

func TestEnqueueRefusesWhatItCannotOrderAndLeavesNothing(t *testing.T) {
	p := newProducer(t)
	group := []asynq.Option{asynq.Group("g"), asynq.TaskID("a")}
	for name, enqueue := range map[string]func() (*asynq.TaskInfo, error){
		"a group on the task": func() (*asynq.TaskInfo, error) { return p.try(group) },
		"a group on the call": func() (*asynq.TaskInfo, error) { return p.try(nil, group...) },
		"a nil client":        func() (*asynq.TaskInfo, error) { return p.mw.Enqueue(t.Context(), nil, asynq.NewTask("sync", nil)) },
		"a long name": func() (*asynq.TaskInfo, error) {
			return p.mw.Enqueue(t.Context(), p.client, asynq.NewTask(strings.Repeat("n", core.MaxNameLen+1), nil))
		},
	} {
		if info, err := enqueue(); info != nil || !errors.Is(err, core.ErrInvalid) {
			t.Errorf("%s: got %v, %v", name, info, err)
		}
	}
	if keys := p.rdb.Keys(t.Context(), "asynq:{*}:[ts]:*").Val(); len(keys) > 0 {
		t.Errorf("left %v", keys)
	}
}

func TestEnqueueToAnotherRedisSaysSo(t *testing.T) {
	p := newProducer(t)
	p.client = asynq.NewClientFromRedisClient(p.fixture.client(redis.Options{DB: 1}))
	if info, err := p.try(nil); info == nil || !errors.Is(err, errWrongRedis) {
		t.Errorf("got %v, %v; want the task and an error", info, err)
	}
}

func TestEnqueueUnderAnotherPolicyCallsNoKeyFunction(t *testing.T) {
	p := newProducer(t)
	p.mw = New(p.locks, p.rdb, func(context.Context, *asynq.Task) (string, error) { return "", errors.New("called") })
	p.add("a")
	if _, err := p.mw.ReleaseOrdered(t.Context()); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("ReleaseOrdered: %v", err)
	}
}

func TestATaskThatTakesOverAnIDDoesNotTakeOverItsPlace(t *testing.T) {
	p := newProducer(t)
	p.add("first", asynq.ProcessIn(time.Hour))
	p.add("a")
	p.add("b")
	expect.OK(p, p.inspector.DeleteTask("default", "a"))
	p.add("a")
	p.wantSequence("first:scheduled a:gone b:deferred a:deferred")
	expect.OK(p, p.inspector.RunTask("default", "first"))
	wantRuns(t, p.work(p.mw.Configure(asynq.Config{})), "first", "b", "a")
}

func TestATaskWithNoRetryLeftThatComesTooEarlyIsNeitherArchivedNorKept(t *testing.T) {
	for name, configured := range map[string]bool{"configured": true, "not configured": false} {
		t.Run(name, func(t *testing.T) {
			p := newProducer(t)
			p.add("first", asynq.ProcessIn(time.Hour))
			p.add("last", asynq.MaxRetry(0), asynq.Unique(time.Hour))
			cfg := asynq.Config{Concurrency: 1}
			if configured {
				cfg = p.mw.Configure(cfg)
			}
			ran := p.work(cfg)
			expect.OK(p, p.inspector.RunTask("default", "last"))
			p.await("default", "last", asynq.TaskStateRetry)
			if _, err := p.try(nil, asynq.Unique(time.Hour)); !errors.Is(err, asynq.ErrDuplicateTask) {
				t.Errorf("a duplicate of the task got %v", err)
			}
			expect.OK(p, p.inspector.RunTask("default", "first"))
			wantRuns(t, ran, "first", "last")
			if info, err := p.inspector.GetQueueInfo("default"); err != nil || info.Archived+info.Failed != 0 {
				t.Errorf("the queue is %+v, %v", info, err)
			}
		})
	}
}

// save copies a task, as its worker does before it has it revoked for a deferral.
func (p producer) save(id string) {
	p.Helper()
	_, err := p.mw.tasks.copies(p.Context(), "default", "save", id, "token", putBackTag(jobdriver.OrderMarker), time.Now().Add(time.Hour).Unix())
	expect.OK(p, err)
}

func TestARevokedTaskIsRestoredAfterACrashEvenIfItsIDWasTaken(t *testing.T) {
	p := newProducer(t)
	p.add("first", asynq.ProcessIn(time.Hour))
	var tickets []string
	for _, id := range []string{"a", "b"} {
		p.add(id)
		p.rdb.HSet(t.Context(), taskKey("default", id), "state", "active")
		p.save(id)
		tickets = append(tickets, p.rdb.HGet(t.Context(), taskKey("default", id), "qlock_ticket").Val())
		p.rdb.ZRem(t.Context(), queuePrefix("default")+"scheduled", id)
		p.rdb.Del(t.Context(), taskKey("default", id))
	}
	p.add("b")
	p.wantSequence("first:scheduled a:deferred b:gone b:deferred")
	expect.OK(p, p.inspector.RunTask("default", "first"))
	wantRuns(t, p.work(p.mw.Configure(asynq.Config{})), "first", "a", "b", tickets[1])
}

func TestASavedTaskIsRestoredIfItsWorkerDiesBeforeTheRevocation(t *testing.T) {
	p := newProducer(t)
	p.add("first", asynq.ProcessIn(time.Hour))
	p.add("saved", asynq.MaxRetry(0))
	p.add("last")
	ctx, prefix := t.Context(), queuePrefix("default")
	p.rdb.ZRem(ctx, prefix+"scheduled", "saved")
	p.rdb.LPush(ctx, prefix+"active", "saved")
	p.rdb.ZAdd(ctx, prefix+"lease", redis.Z{Member: "saved", Score: 1})
	p.rdb.HSet(ctx, taskKey("default", "saved"), "state", "active")
	p.save("saved")

	ran := p.work(p.mw.Configure(asynq.Config{}))
	testserver.Eventually(t, "asynq to recover the task", func() bool { return p.state("default", "saved") != asynq.TaskStateActive })
	expect.OK(p, p.inspector.RunTask("default", "first"))
	wantRuns(t, ran, "first", "saved", "last")
	if info, err := p.inspector.GetQueueInfo("default"); err != nil || info.Archived != 0 {
		t.Errorf("the queue is %+v, %v", info, err)
	}
}

func TestATaskPastItsDeadlineHoldsNobodyUp(t *testing.T) {
	p := newProducer(t)
	p.add("a")
	p.add("late", asynq.Deadline(time.Now().Add(-time.Minute)))
	p.add("b")
	wantRuns(t, p.work(p.mw.Configure(asynq.Config{})), "a", "b")
}

func TestReleaseOrderedWakesEveryDeferredTask(t *testing.T) {
	p := newProducer(t)
	const n = 100
	p.add("first", asynq.ProcessIn(time.Hour))
	for i := range n {
		p.add(fmt.Sprint(i))
	}
	if woken, err := p.mw.ReleaseOrdered(t.Context()); woken != n || err != nil {
		t.Errorf("woke %d, %v", woken, err)
	}
	if info, err := p.inspector.GetQueueInfo("default"); err != nil || info.Pending != n || info.Scheduled != 1 {
		t.Errorf("the queue is %+v, %v", info, err)
	}
	p.wantSequence("")
}

func TestOrderedMiddlewaresDoNotNest(t *testing.T) {
	p := newProducer(t)
	handler := p.mw.Wrap(p.mw.Wrap(asynq.HandlerFunc(func(context.Context, *asynq.Task) error { return nil })))
	if err := handler.ProcessTask(t.Context(), asynq.NewTask("sync", nil)); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func TestOrderHoldsOnACluster(t *testing.T) {
	f := newFixture(t)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: testserver.StartCluster(t, 3, false).Addrs()})
	t.Cleanup(func() { _ = rdb.Close() })
	p := producer{f, New(f.locks, rdb, TaskType(), WithPolicy(core.PolicyOrdered)), asynq.NewClientFromRedisClient(rdb)}
	ran := make(chan string, 100)
	server := asynq.NewServerFromRedisClient(rdb, p.mw.Configure(asynq.Config{Queues: map[string]int{"q0": 1, "q1": 1, "q2": 1}, LogLevel: asynq.FatalLevel}))
	defer server.Shutdown()
	var ids []string
	for i := range 30 {
		ids = append(ids, fmt.Sprint(i))
		if p.add(ids[i], asynq.Queue(fmt.Sprint("q", i%3)), asynq.MaxRetry(i%2)); i != 2 {
			continue
		}
		p.wantSequence("0:ready 1:deferred 2:deferred")
		expect.OK(p, server.Start(p.mw.Wrap(asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
			id, _ := asynq.GetTaskID(ctx)
			ran <- id
			return nil
		}))))
	}
	wantRuns(t, ran, ids...)
}
