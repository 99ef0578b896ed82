package asynqlock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

var arriveScript = newScript("message", "copies", "ranks", "arrive")

// arrivalsKey with no name gives the key of the names that have arrivals.
func (s *sequencer) arrivalsKey(queue, name string) string {
	return queuePrefix(queue) + "qlock:arrivals:" + strconv.Quote(s.spaces.namespace) + name
}

// arrive runs lua/arrive.lua.
func (s *sequencer) arrive(ctx context.Context, queue, id, name string) (earlier []joblock.Earlier[*asynq.Task], more bool, _ error) {
	prefix := queuePrefix(queue)
	keys := []string{prefix + "active", s.arrivalsKey(queue, name)}
	reply, err := arriveScript.Run(ctx, s.tasks.rdb, keys, prefix, id, name).StringSlice()
	if err != nil {
		return nil, false, fmt.Errorf("asynqlock: record the order of queue %q: %w", queue, err)
	}
	for fields := range slices.Chunk(reply[1:], 3) {
		id, rank, msg := fields[0], fields[1], fields[2]
		earlier = append(earlier, joblock.Earlier[*asynq.Task]{
			Key: rank + id, Named: msg != "", Running: true,
			Load: func(ctx context.Context) (*joblock.Loaded[*asynq.Task], error) { return s.load(ctx, queue, id, msg) },
		})
	}
	return earlier, reply[0] != "", nil
}

// load is a [joblock.Earlier.Load]. It reads the task's message unless it is given.
func (s *sequencer) load(ctx context.Context, queue, id, msg string) (_ *joblock.Loaded[*asynq.Task], err error) {
	if msg == "" {
		if msg, err = s.tasks.rdb.HGet(ctx, taskKey(queue, id), "msg").Result(); errors.Is(err, redis.Nil) {
			return nil, nil
		} else if err != nil {
			return nil, fmt.Errorf("asynqlock: read task %q of queue %q: %w", id, queue, err)
		}
	}
	task := parseMessage([]byte(msg)).task
	d, digest := s.guard.Delivery(queue, id, task.Type()), digestOf(task)
	return &joblock.Loaded[*asynq.Task]{Job: task, Type: d.Type, Join: func(ctx context.Context, name string) error {
		_, err := s.joinQueued(ctx, name, d, digest, false)
		return err
	}}, nil
}

// joinEarlier has the tasks of the same name that asynq delivered before job join ahead of it. Workers
// get their tasks in order, but reach the middleware in any. A job with no id comes after them all.
func (s *sequencer) joinEarlier(ctx context.Context, job jobdriver.OrderedJob) error {
	return s.guard.JoinEarlier(ctx, job, func() ([]joblock.Earlier[*asynq.Task], bool, error) {
		return s.arrive(ctx, job.Queue, job.ID, job.Lock)
	})
}

// joinArrivals sees to the tasks of a queue that have arrived, and whose workers may have died since. Those
// that still exist join their sequences, and so can be rescued.
func (s *sequencer) joinArrivals(ctx context.Context, queue string) error {
	const page = 100
	ctx, cancel := context.WithTimeout(ctx, upkeepEvery)
	defer cancel()
	names, err := s.tasks.rdb.SRandMemberN(ctx, s.arrivalsKey(queue, ""), page).Result()
	for _, name := range names {
		if err == nil {
			err = s.joinEarlier(ctx, jobdriver.OrderedJob{Lock: name, Queue: queue})
		}
	}
	return err
}

// keepOrder is for a task that is about to be put back, and is in no sequence. Later tasks would pass it
// unless its order is on record, so it stays in its worker until Redis takes that.
func (m *Middleware) keepOrder(ctx context.Context, d jobdriver.Delivery, name string, putBack error) {
	end := time.Now().Add(joblock.Stay(ctx))
	for first := true; ; first = false {
		_, _, err := m.sequencer.arrive(ctx, d.Queue, d.ID, name)
		if err == nil || time.Now().After(end) {
			return
		} else if first {
			m.log.Warn("could not record a task's order, so it waits in its worker", zap.String("job", d.ID), zap.Error(err))
		}
		if d.LastAttempt { // or a crash would end it unrun
			_, _ = m.save(ctx, d, putBack, 0)
		}
		if !background.Sleep(ctx, saveRetry) {
			return
		}
	}
}
