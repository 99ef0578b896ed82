// Package fleet runs real asynq and River workers behind one interface, so that
// each job scenario, fault run and benchmark is written once.
package fleet

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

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

// System is one deployment of a job system. Jobs go by their names.
type System interface {
	// Enqueue adds jobs in order.
	Enqueue(ctx context.Context, jobs ...Job) error
	// Ordered returns a producer that goes through the middleware of s, of which it uses
	// Locks, Key, Policy, Halt and Namespace. On River it also makes the indexes.
	Ordered(ctx context.Context, s Server) (Producer, error)
	// Middleware returns the lock middleware that s describes. It panics if that is refused.
	Middleware(s Server) *Middleware
	// Serve starts a server. stop shuts it down gracefully.
	Serve(s Server) (stop func(), err error)
	// ID returns the job system's own name for a job.
	ID(ctx context.Context, name string) string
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

	// migrate makes the system's tables.
	migrate(ctx context.Context) error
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

// Open connects to the system at addr.
func (b Backend) Open(ctx context.Context, addr string) (System, error) {
	const poolSize = "&pool_max_conns=12"
	switch b {
	case Asynq:
		return openAsynq(addr), nil
	case River:
		return OnPostgres(ctx, addr+poolSize, nil)
	case RiverPgBouncer:
		// A prepared statement would stay on a connection that goes to another client.
		return OnPostgres(ctx, addr+poolSize+"&default_query_exec_mode=cache_describe", nil)
	case RiverSQL:
		return openDatabaseSQL(addr)
	case RiverSQLite:
		return openSQLite(addr)
	default:
		return nil, fmt.Errorf("unknown backend %q", b)
	}
}

// Start makes an empty system that lasts until the test ends. Other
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
	if err := system.migrate(tb.Context()); err != nil {
		tb.Fatal(err)
	}
	return system, addr
}
