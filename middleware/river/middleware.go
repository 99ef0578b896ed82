package riverlock

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// startupWait bounds a job's wait for the namespace, and is its snooze if that
// is in vain.
const startupWait = time.Second

// Middleware runs River jobs under locks. Put it in [river.Config.Middleware]
// for all jobs, or return it from one worker's Middleware method.
type Middleware struct {
	guard  *joblock.Guard[*rivertype.JobRow]
	ready  chan struct{} // closed once parker is set
	parker *core.Parker
}

var _ rivertype.WorkerMiddleware = (*Middleware)(nil)

// New returns a middleware that locks each job under the name that key gives.
// driver must reach the database of the River client that works the jobs.
//
// New panics on a nil argument or a nonsensical option. The middleware's
// background work ends when locks is closed.
func New[TTx any](locks *core.Client, driver riverdriver.Driver[TTx], key KeyFunc, opts ...Option) *Middleware {
	m, err := build(locks, driver, key, opts)
	if err != nil {
		panic(fmt.Errorf("riverlock: %w", err))
	}
	return m
}

func build[TTx any](locks *core.Client, driver riverdriver.Driver[TTx], key KeyFunc, opts []Option) (*Middleware, error) {
	var s settings
	if err := joblock.Apply(&s, opts); err != nil {
		return nil, err
	}
	guard, err := joblock.NewGuard("riverlock", locks, key, s.Settings)
	if err != nil {
		return nil, err
	}
	waker, err := newWaker(driver, s.schema)
	if err != nil {
		return nil, err
	}
	m := &Middleware{guard: guard, ready: make(chan struct{})}
	start := func(namespace string) (err error) {
		if m.parker, err = locks.NewParker(namespace, waker, s.Parking...); err == nil {
			close(m.ready)
		}
		return err
	}
	if s.Namespace != "" {
		return m, start(s.Namespace)
	}
	if err := checkParking(waker, s.Parking); err != nil {
		return nil, err
	}
	go discoverNamespace(locks, waker, start)
	return m, nil
}

// IsMiddleware implements [rivertype.Middleware].
func (*Middleware) IsMiddleware() bool { return true }

// Work implements [rivertype.WorkerMiddleware]: it runs doInner under the job's
// lock, or snoozes the job until its turn.
func (m *Middleware) Work(ctx context.Context, job *rivertype.JobRow, doInner func(context.Context) error) error {
	// River merges metadata, so an old mark would make the worker's own snooze
	// look like a park.
	if markOf(job) != "" {
		if err := river.MetadataSet(ctx, markKey, ""); err != nil {
			return fmt.Errorf("riverlock: %w", err)
		}
	}
	select {
	case <-m.ready:
	case <-time.After(startupWait):
		return river.JobSnooze(startupWait)
	case <-ctx.Done():
		return ctx.Err()
	}

	d := core.Delivery{Queue: job.Queue, ID: strconv.FormatInt(job.ID, 10)}
	out := m.guard.Run(ctx, m.parker, job, d, doInner)
	if out.PutBack == nil {
		return out.Err
	}
	// A snooze refunds the attempt.
	if err := river.MetadataSet(ctx, markKey, mark(out.PutBack.Marker, job.Attempt-1)); err != nil {
		return fmt.Errorf("riverlock: %w", err)
	}
	return river.JobSnooze(max(out.PutBack.Delay, 0))
}
