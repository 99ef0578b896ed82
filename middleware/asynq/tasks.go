package asynqlock

import (
	"cmp"
	"context"
	"embed"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/joblookup"
)

// asynq has no call that runs a task only if it is still parked, and none that
// shows a handler its task's last error. So the scripts in the lua directory work on
// asynq's keys.

//go:embed lua
var luaFiles embed.FS

var (
	readScript = newScript("message", "read", "copies", "read_copy")
	wakeScript = newScript("message", "copies", "wake")
)

func newScript(names ...string) *redis.Script { return redis.NewScript(source(names...)) }

// source joins files of the lua directory.
func source(names ...string) string {
	var joined []byte
	for _, name := range names {
		part, err := luaFiles.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err)
		}
		joined = append(joined, part...)
	}
	return string(joined)
}

// tasks is asynq's data in Redis.
type tasks struct{ rdb redis.UniversalClient }

func queuePrefix(queue string) string { return joblookup.AsynqQueue(queue) }

func taskKey(queue, id string) string { return queuePrefix(queue) + "t:" + id }

// runBounded runs a script, and returns when ctx ends, which go-redis does not. It is for the keys of
// sequences. In a cluster their node may hang while a queue's goes on, and counts its tasks' time.
func runBounded(ctx context.Context, script *redis.Script, rdb redis.Scripter, keys []string, args ...any) *redis.Cmd {
	cmd, err := bounded.Call(ctx, func() (*redis.Cmd, error) { return script.Run(ctx, rdb, keys, args...), nil })
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	return cmd
}

// storedTask is what Redis has of a task.
type storedTask struct {
	state   string // as [asynq.TaskState] prints it, or empty for no such task
	note    note
	expired bool // its deadline has passed
	skipped bool // its result says that it was skipped
	// sequence and space say where it has a place in the order, if anywhere.
	sequence string
	space    space
}

// read reads a task. delivered says that the caller is its worker.
func (t tasks) read(ctx context.Context, queue, id string, delivered bool) (storedTask, error) {
	reply, err := readScript.Run(ctx, t.rdb, []string{taskKey(queue, id)}, queuePrefix(queue), id, skipPrefix, delivered).StringSlice()
	if err != nil {
		return storedTask{}, fmt.Errorf("asynqlock: read task %q of queue %q: %w", id, queue, err)
	}
	task := storedTask{
		state: reply[0], note: parseNote(reply[1]), expired: reply[3] != "", skipped: reply[4] != "",
		sequence: reply[5], space: space(reply[6]),
	}
	if place := &task.note.place; place.Marker != "" {
		place.Lock = cmp.Or(place.Lock, reply[2]) // a tag alone names no lock, but its wake did
	}
	return task, nil
}

// wake runs wake.lua on tasks of one queue, and returns its verdicts.
func (t tasks) wake(ctx context.Context, queue string, jobs []jobdriver.ParkedJob) ([]string, error) {
	prefix := queuePrefix(queue)
	keys := []string{prefix + "retry", prefix + "scheduled", prefix + "pending"}
	args := []any{prefix}
	for _, job := range jobs {
		keys = append(keys, taskKey(queue, job.ID))
		args = append(args, job.ID, putBackTag(job.Marker), job.Lock, job.Bulk)
	}
	return wakeScript.Run(ctx, t.rdb, keys, args...).StringSlice()
}

const queuesKey = "asynq:queues"

func (t tasks) queues(ctx context.Context) ([]string, error) {
	return t.rdb.SMembers(ctx, queuesKey).Result()
}

func (t tasks) hasQueue(ctx context.Context, queue string) (bool, error) {
	return t.rdb.SIsMember(ctx, queuesKey, queue).Result()
}
