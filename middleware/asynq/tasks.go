package asynqlock

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
)

// asynq has no call that runs a task only if it is still parked, and none that
// shows a handler its task's last error. So this file and its scripts work on
// asynq's keys. Nothing else in the package knows them.

var (
	//go:embed message.lua
	messageSource string
	//go:embed read.lua
	readSource string
	//go:embed wake.lua
	wakeSource string

	readScript = redis.NewScript(messageSource + readSource)
	wakeScript = redis.NewScript(messageSource + wakeSource)
)

// tasks is asynq's data in Redis.
type tasks struct{ rdb redis.UniversalClient }

func queuePrefix(queue string) string { return "asynq:{" + queue + "}:" }

// storedTask is what Redis has of a task.
type storedTask struct {
	state   string // as [asynq.TaskState] prints it, or empty for no such task
	note    note
	expired bool // its deadline has passed
	skipped bool // its result says that it was skipped
}

func (t tasks) read(ctx context.Context, queue, id string) (storedTask, error) {
	reply, err := readScript.Run(ctx, t.rdb, []string{queuePrefix(queue) + "t:" + id}, skipPrefix).StringSlice()
	if err != nil {
		return storedTask{}, fmt.Errorf("asynqlock: read task %q of queue %q: %w", id, queue, err)
	}
	task := storedTask{state: reply[0], note: parseNote(reply[1]), expired: reply[3] != "", skipped: reply[4] != ""}
	if place := &task.note.place; place.Marker != "" {
		place.Lock = cmp.Or(place.Lock, reply[2]) // a tag alone names no lock, but its wake did
	}
	return task, nil
}

// wake runs wake.lua on tasks of one queue, and returns its verdicts.
func (t tasks) wake(ctx context.Context, queue string, jobs []core.ParkedJob) ([]string, error) {
	prefix := queuePrefix(queue)
	keys := []string{prefix + "retry", prefix + "pending"}
	args := []any{prefix + "t:", putBackPrefix}
	for _, job := range jobs {
		keys = append(keys, prefix+"t:"+job.ID)
		args = append(args, job.ID, putBackTag(job.Marker), job.Lock, job.Bulk)
	}
	return wakeScript.Run(ctx, t.rdb, keys, args...).StringSlice()
}

func (t tasks) hasQueue(ctx context.Context, queue string) (bool, error) {
	return t.rdb.SIsMember(ctx, "asynq:queues", queue).Result()
}
