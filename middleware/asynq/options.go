package asynqlock

import (
	"context"
	"time"

	"github.com/hibiken/asynq"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Option configures a [Middleware].
type Option func(*settings)

type settings struct {
	joblock.Settings[*asynq.Task]
}

// WithLock sets options for every task's lock, such as [core.WithTTL],
// [core.WithLimit] or [core.FailOpen]. Repeats add up. By default the lock is
// exclusive, lasts until the handler returns, and is waited for without limit.
func WithLock(opts ...core.Option) Option {
	return func(s *settings) { s.Lock = append(s.Lock, opts...) }
}

// WithLockFunc computes lock options from the task, on each delivery. They win
// over those of [WithLock], and an error fails the attempt. Repeats add up. By
// default all tasks have the same options.
func WithLockFunc(fn func(context.Context, *asynq.Task) ([]core.Option, error)) Option {
	return func(s *settings) { s.AddLockFunc(fn) }
}

// WithAlso has each task take a further lock, named by key and with opts as its options, and
// may be given up to 100 times. The task runs when it has all its locks, and holds none while it
// is parked. An empty name adds no lock. [core.WithAlso] has the details. It does not go with
// [core.PolicySkip] or [core.PolicyCoalesce].
func WithAlso(key KeyFunc, opts ...core.Option) Option {
	return func(s *settings) { s.AddAlso(key, opts) }
}

// WithPolicy sets what a task does when its lock is busy. The default is
// [core.PolicyWait].
func WithPolicy(policy core.Policy) Option {
	return func(s *settings) { s.Policy = policy }
}

// WithHaltOnFailure has a task that is archived hold up the later tasks of its
// name, until it is retried with success or deleted. It needs an ordered policy.
// By default the next task goes on.
func WithHaltOnFailure() Option {
	return func(s *settings) { s.HaltOnFailure = true }
}

// WithMaxDelay bounds how long [core.PolicyLatest] and [core.PolicyReplace] put off a run, counted from when
// the first skipped task was due. The default is ten times that task's own delay, and at least 5 s.
func WithMaxDelay(d time.Duration) Option {
	return func(s *settings) { s.SetMaxDelay(d) }
}

// WithNamespace names an application's tasks, in place of a random id that is kept in their Redis.
// Applications that share a Redis need one each, so that their ordered tasks of one name do not
// wait for each other. All processes of an application must give the same, and no other
// application that uses the same locks.
func WithNamespace(namespace string) Option {
	return func(s *settings) { s.SetNamespace(namespace) }
}

// WithParking tunes how tasks are parked and woken. Repeats add up. Each
// [core.ParkOption] states its default.
func WithParking(opts ...core.ParkOption) Option {
	return func(s *settings) { s.Parking = append(s.Parking, opts...) }
}
