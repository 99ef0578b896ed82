package asynqlock

import (
	"fmt"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/testing/expect"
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
	expect.Equal(p, "arrivals left", p.rdb.ZCard(t.Context(), p.mw.sequencer.arrivalsKey("default", "sync")).Val(), 0)
}

func TestATaskThatAnotherJoinsDuringItsRevocationKeepsItsPlace(t *testing.T) {
	p := newProducer(t)
	p.arrived("task")
	expect.OK(p, p.rdb.HSet(t.Context(), taskKey("default", "task"), "state", "active").Err())
	_, err := p.mw.tasks.copies(t.Context(), "default", "save", "task", "token", putBackTag(marker), time.Now().Add(time.Hour).Unix())
	expect.OK(p, err)

	expect.OK(p, p.mw.sequencer.joinEarlier(t.Context(), "default", "", "sync"))
	expect.OK(p, p.rdb.Del(t.Context(), taskKey("default", "task")).Err()) // as asynq revokes it
	_, err = p.mw.tasks.copies(t.Context(), "default", "resolve")
	expect.OK(p, err)
	jobs, err := p.mw.sequencer.List(t.Context(), "sync", nil, 2)
	if err != nil || len(jobs) != 1 || jobs[0].State == jobdriver.Gone {
		t.Errorf("the sequence is %+v, %v; want the task in it", jobs, err)
	}
}
