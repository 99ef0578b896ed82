// Package fleet runs real asynq and River workers behind one interface, so that
// each job scenario and benchmark is written once.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// Job is a job's arguments.
type Job struct {
	Name    string        `json:"name"` // unique within a system
	Key     string        `json:"key"`  // the lock's name
	Work    time.Duration `json:"work"`
	Retries int           `json:"retries"` // attempts allowed after the first
	// Also is for the key of a further lock.
	Also string `json:"also,omitempty"`
	// Queue is empty for [DefaultQueue].
	Queue string `json:"queue,omitempty"`
	// Other gives the job a second type, which has the same handler.
	Other bool `json:"other,omitempty"`
	// Delay is how long after its enqueuing it is due.
	Delay time.Duration `json:"delay,omitempty"`
}

// DefaultQueue is the queue of a job or a server that names none.
const DefaultQueue = "default"

const otherKind = "other"

// Kind is the job's type in asynq and its kind in River.
func (j Job) Kind() string {
	if j.Other {
		return otherKind
	}
	return "job"
}

// KindAliases lets one River worker take both kinds.
func (Job) KindAliases() []string { return []string{otherKind} }

func (j Job) queue() string { return cmp.Or(j.Queue, DefaultQueue) }

// Series returns n jobs on one key, named key-0, key-1 and so on.
func Series(key string, n int, work time.Duration) []Job {
	jobs := make([]Job, n)
	for i := range jobs {
		jobs[i] = Job{Name: fmt.Sprint(key, "-", i), Key: key, Work: work, Retries: 2}
	}
	return jobs
}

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
	Workers int
	Handle  func(context.Context, Job) error
	// Delivered is called for each delivery, before the lock middleware.
	Delivered func(Job)
	// Brisk makes the job system look for due jobs more often than by default.
	Brisk bool
	// Queues are served besides [DefaultQueue], or in its place with OwnQueues.
	Queues    []string
	OwnQueues bool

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
	// After, if set, is the outermost middleware: it gets the outcome, and returns its own.
	After func(Job, error) error
	// RetryDelay replaces the constant.
	RetryDelay time.Duration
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

func (s Server) after(job Job, err error) error {
	if s.After == nil {
		return err
	}
	return s.After(job, err)
}

// Producer adds jobs to a system, in order.
type Producer func(ctx context.Context, jobs ...Job) error

// State is where a job is.
type State string

// The states that the job systems have in common.
const (
	Ready    State = "ready"
	Running  State = "running"
	Parked   State = "parked"
	Retrying State = "retrying"
	Done     State = "done"
	Dead     State = "dead" // archived, discarded or cancelled
	Deleted  State = "deleted"
)

// Status is what a job system says of a job.
type Status struct {
	State State
	// Spent counts the attempts that failed, or were used up in any other way.
	Spent     int
	LastError string
	// Skipped and Lock are from the middleware's record of the job.
	Skipped bool
	Lock    string
}

// System is one installation of a job system. Jobs go by their names.
type System interface {
	// Enqueue adds jobs in order.
	Enqueue(ctx context.Context, jobs ...Job) error
	// Ordered returns a producer that goes through the middleware of s, of which it uses
	// Locks, Key, Policy, Halt and Namespace. On River it also makes the indexes.
	Ordered(ctx context.Context, s Server) (Producer, error)
	// Serve starts a server. stop shuts it down gracefully.
	Serve(s Server) (stop func(), err error)
	Status(ctx context.Context, name string) (Status, error)
	Delete(ctx context.Context, name string) error
	// Retry has a job run now, as an operator would, whatever became of it.
	Retry(ctx context.Context, name string) error
	// Cancel archives a task or cancels a job.
	Cancel(ctx context.Context, name string) error
	// Pause stops the delivery of a queue's jobs, and Resume starts it again.
	Pause(ctx context.Context, queue string) error
	Resume(ctx context.Context, queue string) error
	// DeleteQueue deletes a queue's jobs, none of which may be running.
	DeleteQueue(ctx context.Context, queue string) error
	Close()
}

// Backend is a job system with its kind of database.
type Backend string

// The backends.
const (
	Asynq       Backend = "asynq"
	River       Backend = "river"
	RiverSQLite Backend = "river-sqlite"
	// RiverSQL uses database/sql, and RiverPgBouncer a pooler in transaction
	// mode. River gets no notifications in either.
	RiverSQL       Backend = "river-sql"
	RiverPgBouncer Backend = "river-pgbouncer"
)

// Open connects to the installation at addr.
func (b Backend) Open(ctx context.Context, addr string) (System, error) {
	switch b {
	case Asynq:
		return openAsynq(addr), nil
	case River:
		return openPostgres(ctx, addr)
	case RiverPgBouncer:
		// A prepared statement would stay on a connection that goes to another client.
		return openPostgres(ctx, addr+"&default_query_exec_mode=cache_describe")
	case RiverSQL:
		return openDatabaseSQL(ctx, addr)
	case RiverSQLite:
		return openSQLite(ctx, addr)
	default:
		return nil, fmt.Errorf("unknown backend %q", b)
	}
}

// Start makes an empty installation that lasts until the test ends. Other
// processes can open addr.
func (b Backend) Start(tb testing.TB) (system System, addr string) {
	tb.Helper()
	switch b {
	case Asynq:
		addr = testserver.StartRedis(tb).Addr
	case River, RiverSQL:
		addr = testserver.PostgresDatabase(tb)
	case RiverPgBouncer:
		addr = testserver.StartPgBouncer(tb, testserver.PostgresDatabase(tb), "transaction")
	case RiverSQLite:
		addr = filepath.Join(tb.TempDir(), "river.db")
	}
	system, err := b.Open(tb.Context(), addr)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(system.Close)
	return system, addr
}
