package asynqlock

import (
	"context"
	"fmt"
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

// arrived leaves a plain producer's task as one that has reached the middleware, and could not join.
func (p producer) arrived(id string) {
	p.Helper()
	_, err := p.client.Enqueue(asynq.NewTask("sync", nil), asynq.TaskID(id), asynq.ProcessIn(time.Hour))
	expect.OK(p, err)
	_, _, err = p.mw.sequencer.arrive(p.Context(), "default", id, "sync")
	expect.OK(p, err)
}

func TestATaskFromTheQueueJoinsBehindAllThatHaveArrived(t *testing.T) {
	p := newProducer(t)
	want := ""
	for i := range 40 { // more than a page, and not in the order of their ids
		p.arrived(fmt.Sprint(i))
		if i%20 != 3 {
			want += fmt.Sprint(i, ":scheduled ")
		} else {
			expect.OK(p, p.inspector.DeleteTask("default", fmt.Sprint(i)))
		}
	}
	p.enqueue("later", "{}")
	later := queuedTask{task: asynq.NewTask("sync", []byte("{}"))}
	later.Name, later.Delivery = "sync", p.mw.guard.Delivery("default", "later", "sync")
	_, err := p.mw.sequencer.joinPeeked(t.Context(), later, false, map[string]bool{})
	expect.OK(p, err)
	p.wantSequence(want + "later:ready")
	expect.Equal(p, "arrivals left", len(p.rdb.Keys(t.Context(), "*arrivals*").Val()), 0)
}

func TestATaskThatAnotherJoinsDuringItsRevocationKeepsItsPlace(t *testing.T) {
	p := newProducer(t)
	p.arrived("task")
	expect.OK(p, p.rdb.HSet(t.Context(), taskKey("default", "task"), "state", "active").Err())
	_, err := p.mw.tasks.copies(t.Context(), "default", "save", "task", "token", putBackTag(marker), time.Now().Add(time.Hour).Unix())
	expect.OK(p, err)

	expect.OK(p, p.mw.sequencer.joinEarlier(t.Context(), jobdriver.OrderedJob{Lock: "sync", Queue: "default"}))
	expect.OK(p, p.rdb.Del(t.Context(), taskKey("default", "task")).Err()) // as asynq revokes it
	_, err = p.mw.tasks.copies(t.Context(), "default", "resolve")
	expect.OK(p, err)
	jobs, err := p.mw.sequencer.List(t.Context(), "sync", nil, 2)
	if err != nil || len(jobs) != 1 || jobs[0].State == jobdriver.Gone {
		t.Errorf("the sequence is %+v, %v; want the task in it", jobs, err)
	}
}

func TestATaskThatArrivesUnderANewNameLeavesTheOldOne(t *testing.T) {
	p := newProducer(t)
	p.arrived("task")
	_, err := p.mw.sequencer.Join(t.Context(), jobdriver.OrderedJob{Lock: "renamed", Queue: "default", ID: "task"})
	expect.OK(p, err)
	expect.OK(p, p.mw.sequencer.joinArrivals(t.Context(), "default"))
	p.wantSequence("")
	expect.Equal(p, "keys left", len(p.rdb.Keys(t.Context(), "*arrivals*").Val()), 0)
}

// hang holds the commands on some keys until its channel is closed, whatever their contexts say.
type hang struct {
	keys  string
	until <-chan struct{}
}

func (hang) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hang) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h hang) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if strings.Contains(fmt.Sprint(cmd.Args()), h.keys) {
			<-h.until
		}
		return next(ctx, cmd)
	}
}

func TestANodeThatHangsCostsATaskNoAttempt(t *testing.T) {
	for name, keys := range map[string]string{"all sequences": "{qlock:order}", "its sequence": ":s:sync", "the id": idKey} {
		t.Run(name, func(t *testing.T) {
			p := newProducer(t)
			resume, stop := context.WithCancel(t.Context())
			defer stop()
			rdb := p.fixture.client(redis.Options{})
			rdb.AddHook(hang{keys, resume.Done()})
			p.add("placed", asynq.MaxRetry(0), asynq.Timeout(8*time.Second))
			p.enqueue("plain", "{}", asynq.MaxRetry(0), asynq.Timeout(8*time.Second))
			p.mw = New(p.locks, rdb, TaskType(), WithPolicy(core.PolicyOrdered))
			ran := p.work(p.mw.Configure(asynq.Config{}))
			testserver.Eventually(t, "the tasks to leave their workers", func() bool {
				n, _ := p.rdb.Get(t.Context(), queuePrefix("default")+"processed").Int()
				return n >= 2
			})
			stop()
			expect.Equal(p, "archived", p.rdb.ZCard(t.Context(), queuePrefix("default")+"archived").Val(), 0)
			wantRuns(t, ran, "placed", "plain")
		})
	}
}

func TestALastAttemptThatWaitsToRecordItsOrderSurvivesACrash(t *testing.T) {
	p := newProducer(t)
	p.enqueue("task", "{}", asynq.MaxRetry(0))
	expect.OK(p, p.rdb.Do(t.Context(), "acl", "setuser", "default", "-lrange").Err())
	ran := p.work(p.mw.Configure(asynq.Config{}))
	testserver.Eventually(t, "a copy to restore", func() bool {
		return p.rdb.HExists(t.Context(), queuePrefix("default")+"qlock:saved", "task").Val()
	})
	expect.OK(p, p.rdb.Do(t.Context(), "acl", "setuser", "default", "+lrange").Err())
	wantRuns(t, ran, "task")
	p.await("default", "task", asynq.TaskStateCompleted)
	expect.Equal(p, "copies left", p.rdb.Exists(t.Context(), queuePrefix("default")+"qlock:saved").Val(), 0)
}

func TestInAClusterATaskThatAnotherHasHalfJoinedStaysAhead(t *testing.T) {
	p := newProducer(t)
	p.mw.sequencer.slotted.Store(true)
	_, err := p.mw.sequencer.spaces.get(t.Context(), true)
	expect.OK(p, err)
	join := func(id string) error {
		p.enqueue(id, "{}")
		task := queuedTask{task: asynq.NewTask("sync", []byte("{}"))}
		task.Name, task.Delivery = "sync", p.mw.guard.Delivery("default", id, "sync")
		_, err := p.mw.sequencer.joinPeeked(t.Context(), task, false, map[string]bool{})
		return err
	}
	expect.OK(p, p.rdb.Do(t.Context(), "acl", "setuser", "default", "resetkeys", "~asynq:[^{]*", "~asynq:{default}:*").Err())
	expect.Equal(p, "the first join fails", join("first") != nil, true)
	expect.OK(p, p.rdb.Do(t.Context(), "acl", "setuser", "default", "allkeys").Err())
	expect.OK(p, join("second"))
	p.wantSequence("first:ready second:ready")
	expect.Equal(p, "keys left", len(p.rdb.Keys(t.Context(), "*arrivals*").Val()), 0)
}

func TestAServerSeesToArrivalsThatACrashHasLeft(t *testing.T) {
	p := newProducer(t)
	p.arrived("deleted")
	p.arrived("waiting")
	expect.OK(p, p.inspector.DeleteTask("default", "deleted"))
	p.mw.Configure(asynq.Config{})
	testserver.Eventually(t, "no arrivals", func() bool { return len(p.rdb.Keys(t.Context(), "*arrivals*").Val()) == 0 })
	p.wantSequence("waiting:scheduled")
}
