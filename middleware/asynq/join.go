package asynqlock

import (
	"context"
	"crypto/rand"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
)

var joinScript = newScript("message", "join")

// The replies of lua/join.lua that are no tickets.
const (
	joinMissing   = "missing"
	joinOver      = "over"
	joinSucceeded = "succeeded"
	joinBehind    = "behind"
)

// joining is a task on its way into a sequence.
type joining struct {
	name     string
	delivery core.Delivery
	// digest is empty for a worker. A producer gives that of the task's type and payload.
	digest string
	ticket string
}

// Join implements [core.Sequencer].
func (s *sequencer) Join(ctx context.Context, name string, d core.Delivery) (bool, error) {
	reply, err := s.join(ctx, joining{name: name, delivery: d})
	if reply == joinMissing {
		err = errWrongRedis
	}
	return reply == joinSucceeded, err
}

// join puts a task at the back of its sequence, and defers it unless it is first or
// running. That takes one call where Redis allows it, and else up to four.
func (s *sequencer) join(ctx context.Context, j joining) (reply string, err error) {
	j.ticket = rand.Text()
	prefix := queuePrefix(j.delivery.Queue)
	taskKeys := []string{taskKey(j.delivery.Queue, j.delivery.ID), prefix + "pending", prefix + "scheduled"}
	sequenceKeys := []string{sequenceKey(j.name), allNamesKey, waitingNamesKey}
	if !s.slotted.Load() {
		if reply, err = s.step(ctx, "all", j, append(taskKeys, sequenceKeys...)); !redis.HasErrorPrefix(err, "CROSSSLOT") {
			return reply, err
		}
		s.slotted.Store(true)
	}

	if j.ticket, err = s.step(ctx, "mark", j, taskKeys); err != nil || j.ticket == joinMissing || j.ticket == joinOver || j.ticket == joinSucceeded {
		return j.ticket, err
	}
	if reply, err = s.step(ctx, "append", j, sequenceKeys); reply != joinBehind || j.digest == "" {
		return reply, err
	}
	// The task has its place, so the rest only spares it a delivery, and may fail.
	_, _ = s.step(ctx, "defer", j, taskKeys)
	// The task ahead may have finished between the two steps, and found nobody to wake.
	if reply, _ = s.step(ctx, "append", j, sequenceKeys); reply != joinBehind {
		_, _ = s.tasks.wake(ctx, j.delivery.Queue, []core.ParkedJob{{Job: core.Job{ID: j.delivery.ID}, Marker: core.OrderMarker, Lock: j.name}})
	}
	return reply, nil
}

func (s *sequencer) step(ctx context.Context, step string, j joining, keys []string) (string, error) {
	d := j.delivery
	return joinScript.Run(ctx, s.tasks.rdb, keys, step, j.name, j.ticket, locator(d.Queue, d.ID), d.ID, d.HaltOnFailure, j.digest, backstop()).Text()
}
