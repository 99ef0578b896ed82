package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/core"
	asynqlock "github.com/queuedlock/qlock/middleware/asynq"
	riverlock "github.com/queuedlock/qlock/middleware/river"
)

// ErrPostpone lets a handler hand its job back for [PostponeDelay] at
// no cost. It is how a job waits for a lock without qlock.
var ErrPostpone = errors.New("postponed")

// ErrGiveUp lets a handler end its job for good, whatever attempts it has left.
var ErrGiveUp = errors.New("gave up")

const (
	// PostponeDelay is how long ErrPostpone puts a job off.
	PostponeDelay = 100 * time.Millisecond
	// RetryDelay is how long a failed job waits.
	RetryDelay = 2 * time.Second

	fetchCooldown = 10 * time.Millisecond
	briskPoll     = 100 * time.Millisecond
)

// Server describes one asynq server or River client.
type Server struct {
	// ID is a River client's id, or empty for a random one.
	ID      string
	Workers int
	Handle  func(context.Context, Job) error
	// Delivered, if set, is called for each delivery, before the lock middleware.
	Delivered func(Job)
	// Brisk makes the job system look for due jobs more often than by default.
	Brisk bool
	// Poll says how often, in place of Brisk.
	Poll time.Duration
	// Queues are served besides [DefaultQueue], or in its place with OwnQueues.
	Queues    []string
	OwnQueues bool
	// Types are served besides the usual two.
	Types []string
	// Weights are asynq's priorities of queues. The default is 1.
	Weights map[string]int

	// Locks is nil for a server without the lock middleware.
	Locks *core.Client
	// Key names a job's lock. By default that is its Key, which must not be empty.
	Key      func(Job) (string, error)
	Lock     []core.Option
	LockFunc func(Job) []core.Option
	Also     []Also
	Policy   core.Policy
	Halt     bool // on failure
	MaxDelay time.Duration
	Parking  []core.ParkOption
	// Namespace is empty for the default.
	Namespace string
	// Unconfigured leaves out the middleware's Configure.
	Unconfigured bool
	// Inner, if set, is nested in the lock middleware. It needs Key.
	Inner *Middleware
	// Route, if set, may give a delivery a middleware in place of the server's own.
	Route func(Delivery) *Middleware

	// Around, if set, is a middleware outside the lock middleware, which it calls as locked.
	Around func(ctx context.Context, d Delivery, locked func(context.Context) error) error
	// After, if set, is the outermost middleware: it gets the outcome, and returns its own.
	After func(Job, error) error
	// Failed, if set, hears of each failed attempt, by the job's id.
	Failed func(id string, err error)
	// RetryDelay replaces the constant.
	RetryDelay time.Duration
}

// Delivery is one handing of a job to a worker.
type Delivery struct {
	Job Job
	// Queue and ID are the job system's names for the job.
	Queue, ID string
	// Spent counts the earlier attempts.
	Spent int
}

// Middleware is a lock middleware for the system that made it.
type Middleware struct {
	// Enqueue adds jobs through the middleware.
	Enqueue Producer

	asynq *asynqlock.Middleware
	river *riverlock.Middleware
}

// Also is a further lock for each job.
type Also struct {
	Key  func(Job) string
	Lock []core.Option
}

func (s Server) lockOptions(job Job) []core.Option {
	if s.LockFunc == nil {
		return nil
	}
	return s.LockFunc(job)
}

func (s Server) queues() []string {
	if s.OwnQueues {
		return s.Queues
	}
	return append([]string{DefaultQueue}, s.Queues...)
}

func (s Server) retryDelay() time.Duration { return cmp.Or(s.RetryDelay, RetryDelay) }

func (s Server) poll() time.Duration {
	if s.Brisk {
		return cmp.Or(s.Poll, briskPoll)
	}
	return s.Poll
}

func (s Server) route(d Delivery, own *Middleware) *Middleware {
	if s.Route == nil {
		return own
	}
	return cmp.Or(s.Route(d), own)
}

// deliver calls locked inside the server's hooks.
func (s Server) deliver(ctx context.Context, d Delivery, locked func(context.Context) error) (err error) {
	if s.Delivered != nil {
		s.Delivered(d.Job)
	}
	if s.Around != nil {
		err = s.Around(ctx, d, locked)
	} else {
		err = locked(ctx)
	}
	if s.After != nil {
		return s.After(d.Job, err)
	}
	return err
}
