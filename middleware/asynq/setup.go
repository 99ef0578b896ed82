package asynqlock

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync/atomic"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
)

var errWrongRedis = errors.New("the Redis given to asynqlock.New does not hold the server's tasks")

// setup finds and reports the mistakes in a middleware's set-up.
type setup struct {
	tasks tasks
	log   *zap.Logger // which says each thing once

	configured atomic.Bool // Configure was called, so this process runs a server
	found      atomic.Bool // this Redis is known to be the server's
	missed     atomic.Bool // the last task that was delivered is not in this Redis

	misses atomic.Int32 // of tasks that were just enqueued
}

// noteDelivery checks the set-up by a task that is being delivered. exists says whether this
// Redis has it.
func (s *setup) noteDelivery(ctx context.Context, queue string, exists bool) {
	if s.missed.Store(!exists); exists {
		s.found.Store(true)
	} else {
		s.reportWrongRedis(queue)
	}
	if !isConfigured(ctx) {
		s.log.Warn("tasks wait for their locks in their workers: pass the asynq server's Config through Middleware.Configure")
	}
}

// checkEnqueued fails if a task that was just enqueued went to another Redis. exists
// says whether this one has it. A quick worker may have finished it already, so one
// miss proves nothing if the queue is here.
func (s *setup) checkEnqueued(ctx context.Context, queue string, exists bool) error {
	if exists {
		s.found.Store(true)
	}
	if s.found.Load() {
		return nil
	}
	if here, err := s.tasks.hasQueue(ctx, queue); err != nil || !here {
		return cmp.Or(err, errWrongRedis)
	}
	if s.misses.Add(1) >= 10 {
		s.reportWrongRedis(queue)
	}
	return nil
}

// confirmRedis returns nil if a task that this Redis lacks was really deleted.
// A task that was looked for in the wrong Redis must keep its place.
func (s *setup) confirmRedis(ctx context.Context, queue string) error {
	var right bool
	var err error
	switch {
	case s.missed.Load():
	case s.found.Load():
		right = true
	case s.configured.Load():
		// The queue proves nothing: it may have been deleted, or be another's.
		right, err = hasOwnServer(s.tasks.rdb)
		s.found.CompareAndSwap(false, right)
	default:
		right, err = s.tasks.hasQueue(ctx, queue)
	}
	if err == nil && !right {
		s.reportWrongRedis(queue)
		return errWrongRedis
	}
	return err
}

func (s *setup) reportWrongRedis(queue string) {
	s.log.Warn("cannot wake tasks: give asynqlock.New a client of the Redis and database that the asynq server uses",
		zap.String("queue", queue))
}

// hasOwnServer reports whether a server of this process sends its heartbeat to rdb.
func hasOwnServer(rdb redis.UniversalClient) (bool, error) {
	host, err := os.Hostname()
	if err != nil {
		return false, err
	}
	servers, err := asynq.NewInspectorFromRedisClient(rdb).Servers()
	return slices.ContainsFunc(servers, func(s *asynq.ServerInfo) bool { return s.Host == host && s.PID == os.Getpid() }), err
}
