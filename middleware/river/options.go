package riverlock

import (
	"context"

	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Option configures a [Middleware].
type Option func(*settings)

type settings struct {
	joblock.Settings[*rivertype.JobRow]
	schema string
}

// WithSchema names the schema of River's tables, and must equal the client's
// Config.Schema. By default the connection's search path finds them.
func WithSchema(schema string) Option {
	return func(s *settings) { s.schema = schema }
}

// WithLock sets options for every job's lock, such as [core.WithTTL],
// [core.WithLimit] or [core.FailOpen]. Repeats add up. By default the lock is
// exclusive, lasts until the worker returns, and is waited for without limit.
func WithLock(opts ...core.Option) Option {
	return func(s *settings) { s.Lock = append(s.Lock, opts...) }
}

// WithLockFunc computes lock options from the job, on each delivery. They win
// over those of [WithLock], and an error fails the attempt. Repeats add up. By
// default all jobs have the same options.
func WithLockFunc(fn func(context.Context, *rivertype.JobRow) ([]core.Option, error)) Option {
	return func(s *settings) { s.AddLockFunc(fn) }
}

// WithAlso has each job take a further lock, named by key and with opts as its options, and
// may be given up to 100 times. The job runs when it has all its locks, and holds none while it
// is parked. An empty name adds no lock. [core.WithAlso] has the details. It does not go with
// [core.PolicySkip] or [core.PolicyCoalesce].
func WithAlso(key KeyFunc, opts ...core.Option) Option {
	return func(s *settings) { s.AddAlso(key, opts) }
}

// WithPolicy sets what a job does when its lock is busy. The default is
// [core.PolicyWait].
func WithPolicy(policy core.Policy) Option {
	return func(s *settings) { s.Policy = policy }
}

// WithHaltOnFailure has a job that is discarded hold up the later jobs of its
// name, until it is retried with success or deleted. It needs [core.PolicyOrdered] or
// [core.PolicyLatest]. By default the next job goes on.
func WithHaltOnFailure() Option {
	return func(s *settings) { s.HaltOnFailure = true }
}

// WithNamespace names this River installation among all that use the same
// locks. Every process of one installation must give the same name.
//
// The default is "river:<database>:<schema>", where a SQLite database goes by
// its file's base name. Set it if two databases of one name share one store and
// prefix for their locks, or one's jobs would be mistaken for the other's.
func WithNamespace(namespace string) Option {
	return func(s *settings) { s.SetNamespace(namespace) }
}

// WithParking tunes how jobs are parked and woken. Repeats add up. Each
// [core.ParkOption] states its default. The middleware cannot see MaxWorkers:
// set [core.WithWaitSlots] to about half of it.
func WithParking(opts ...core.ParkOption) Option {
	return func(s *settings) { s.Parking = append(s.Parking, opts...) }
}
