package asynqlock

import (
	"context"
	"crypto/rand"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

var joinScript = newScript("message", "copies", "ranks", "join")

// The replies of lua/join.lua that are no tickets.
const (
	joinMissing   = "missing"
	joinOver      = "over"
	joinSucceeded = "succeeded"
	joinBehind    = "behind"
)

// joining is a task on its way into a sequence.
type joining struct {
	// OrderedJob has Lock, Queue, ID, Type, HaltOnFailure, Due and Delay.
	jobdriver.OrderedJob
	// digest is empty for the task's own worker. Others give that of its type and payload.
	digest string
	// defers has the task deferred unless it is first.
	defers bool
	// atFront says that it comes from the front of its queue, and not from a producer. Only such a task can
	// have a rank: see lua/ranks.lua.
	atFront bool
	space   space
}

// Join implements [jobdriver.Sequencer].
func (s *sequencer) Join(ctx context.Context, job jobdriver.OrderedJob) (bool, error) {
	if err := s.joinEarlier(ctx, job); err != nil {
		return false, err
	}
	job.Due = time.Now()
	reply, err := s.join(ctx, joining{OrderedJob: job, atFront: true})
	if reply == joinMissing { // only another delivery can have removed a task that was active
		err = s.setup.confirmRedis(ctx, job.Queue)
	}
	return err == nil && (reply == joinSucceeded || reply == joinMissing), err
}

// JoinDue implements [jobdriver.Sequencer].
func (s *sequencer) JoinDue(ctx context.Context, queue string, names []string) error {
	tasks, _, err := s.peek(ctx, queue, "unplaced", joblock.JoinPage)
	searched := map[string]bool{}
	for _, task := range joblock.Joinable(tasks, names) {
		if err == nil {
			_, err = s.joinPeeked(ctx, task, false, searched)
		}
	}
	return err
}

// joinPeeked is joinQueued for a task of a page. That lacks the tasks that were put back before they could
// join, so it first looks for those, once for each name.
func (s *sequencer) joinPeeked(ctx context.Context, task queuedTask, defers bool, searched map[string]bool) (string, error) {
	if task.Sequence == "" && !searched[task.Name] {
		if err := s.joinEarlier(ctx, jobdriver.OrderedJob{Lock: task.Name, Queue: task.Queue}); err != nil {
			return "", err
		}
		searched[task.Name] = true
	}
	return s.joinQueued(ctx, task.Name, task.Delivery, digestOf(task.task), defers)
}

// joinQueued is join for a task that is not being delivered to the caller.
func (s *sequencer) joinQueued(ctx context.Context, name string, d jobdriver.Delivery, digest string, defers bool) (string, error) {
	job := jobdriver.OrderedJob{Lock: name, Queue: d.Queue, ID: d.ID, Type: d.Type, HaltOnFailure: d.HaltOnFailure, Due: time.Now()}
	return s.join(ctx, joining{OrderedJob: job, digest: digest, defers: defers, atFront: true})
}

// digestOf tells a task from another that has taken its id.
func digestOf(task *asynq.Task) string {
	digest := sha1.Sum(slices.Concat([]byte(task.Type()), task.Payload())) // the only hash that Lua has
	return hex.EncodeToString(digest[:])
}

// join puts a task at the back of its sequence. That takes one call where Redis allows it, and
// else up to five.
func (s *sequencer) join(ctx context.Context, j joining) (reply string, err error) {
	if j.space, err = s.spaces.get(ctx, true); err != nil {
		return "", err
	}
	if err := s.adoptEarlier(ctx, j); err != nil {
		return "", err
	}
	j.Ticket = rand.Text()
	prefix := queuePrefix(j.Queue)
	taskKeys := []string{taskKey(j.Queue, j.ID), prefix + "pending", prefix + "scheduled", s.arrivalsKey(j.Queue, j.Lock)}
	sequenceKeys := append(j.space.keys(j.Lock), spacesKey)
	if !s.slotted.Load() {
		if reply, err = s.step(ctx, "all", j, append(taskKeys, sequenceKeys...)); !redis.HasErrorPrefix(err, "CROSSSLOT") {
			return reply, err
		}
		s.slotted.Store(true)
	}

	if j.Ticket, err = s.step(ctx, "mark", j, taskKeys); err != nil || j.Ticket == joinMissing || j.Ticket == joinOver || j.Ticket == joinSucceeded {
		return j.Ticket, err
	}
	reply, err = s.step(ctx, "append", j, sequenceKeys)
	if err == nil && j.atFront {
		_, err = s.step(ctx, "unrank", j, taskKeys)
	}
	if err != nil || reply != joinBehind || !j.defers {
		return reply, err
	}
	// The task has its place, so the rest only spares it a delivery, and may fail.
	_, _ = s.step(ctx, "defer", j, taskKeys)
	// The task ahead may have finished between the two steps, and found nobody to wake.
	if reply, _ = s.step(ctx, "append", j, sequenceKeys); reply != joinBehind {
		_, _ = s.tasks.wake(ctx, j.Queue, []jobdriver.ParkedJob{{Job: jobdriver.Job{ID: j.ID}, Marker: jobdriver.OrderMarker, Lock: j.Lock}})
	}
	return reply, nil
}

func (s *sequencer) step(ctx context.Context, step string, j joining, keys []string) (string, error) {
	fallback := ""
	if j.defers {
		fallback = strconv.FormatInt(time.Now().Add(jobdriver.DeferDelay).Unix(), 10)
	}
	due := fmt.Sprint(j.Due.UnixMilli(), j.Delay.Milliseconds())
	return runBounded(ctx, joinScript, s.tasks.rdb, keys, queuePrefix(j.Queue), step, j.Lock, j.Ticket, locator(j.Queue, j.ID), j.ID,
		j.HaltOnFailure, j.digest, fallback, due, s.spaces.namespace, string(j.space), j.atFront).Text()
}
