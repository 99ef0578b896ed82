// Package fleet runs real asynq and River workers behind one interface, so that
// each job scenario and benchmark is written once.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testserver"
)

// Job is a job's arguments.
type Job struct {
	Name    string        `json:"name"` // unique within a system
	Key     string        `json:"key"`  // the lock's name
	Work    time.Duration `json:"work"`
	Retries int           `json:"retries"` // attempts allowed after the first
}

// Kind is the job's type in asynq and its kind in River.
func (Job) Kind() string { return "job" }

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

	// Locks is nil for a server without the lock middleware.
	Locks    *core.Client
	Lock     []core.Option
	LockFunc func(Job) []core.Option
	Policy   core.Policy
	Parking  []core.ParkOption
}

func (s Server) lockOptions(job Job) []core.Option {
	if s.LockFunc == nil {
		return nil
	}
	return s.LockFunc(job)
}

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
}

// System is one installation of a job system. Jobs go by their names.
type System interface {
	// Enqueue adds jobs in order.
	Enqueue(ctx context.Context, jobs ...Job) error
	// Serve starts a server. stop shuts it down gracefully.
	Serve(s Server) (stop func(), err error)
	Status(ctx context.Context, name string) (Status, error)
	Delete(ctx context.Context, name string) error
	// Cancel archives a task or cancels a job.
	Cancel(ctx context.Context, name string) error
	Close()
}

// Backend is a job system with its kind of database.
type Backend string

// The backends.
const (
	Asynq       Backend = "asynq"
	River       Backend = "river"
	RiverSQLite Backend = "river-sqlite"
)

// Open connects to the installation at addr.
func (b Backend) Open(ctx context.Context, addr string) (System, error) {
	switch b {
	case Asynq:
		return openAsynq(addr), nil
	case River:
		return openPostgres(ctx, addr)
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
	case River:
		addr = testserver.PostgresDatabase(tb)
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
