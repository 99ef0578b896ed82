package riverlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/rivertype"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// Middleware runs River jobs under locks. Pass each client's Config through
// [Middleware.Configure]. Under an ordered policy, that includes the clients that only insert.
type Middleware struct {
	locks    *core.Client
	guard    *joblock.Guard[*rivertype.JobRow]
	settings settings
	log      *zap.Logger
	// misconfigured says each thing once.
	misconfigured *zap.Logger

	// These stand for the driver, whose transaction type Middleware does not have.
	newTable      func(schema string) (*table, error)
	checkListener func(context.Context, *table) error
	hasListener   bool

	mu         sync.Mutex // held while current is replaced
	current    atomic.Pointer[schemaState]
	testParker func() (*core.Parker, error)

	configured atomic.Bool // Configure has given it all the jobs of a client
	pollsOften atomic.Bool // as Configure has found

	firstUse, firstRun sync.Once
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
	m.noteMade()
	return m
}

func build[TTx any](locks *core.Client, driver riverdriver.Driver[TTx], key KeyFunc, opts []Option) (*Middleware, error) {
	var s settings
	if err := joblock.Apply(&s, opts); err != nil {
		return nil, err
	}
	if s.Policy.IsOrdered() && key != nil {
		key = indexable(key)
	}
	guard, err := joblock.NewGuard("riverlock", locks, key, s.Settings)
	if err != nil {
		return nil, err
	}
	if err := checkParking(&s); err != nil {
		return nil, err
	}
	m := &Middleware{locks: locks, guard: guard, settings: s, log: locks.Logger()}
	m.misconfigured = logging.Misconfigured(m.log, logging.Once)
	m.newTable = func(schema string) (*table, error) { return newTable(driver, schema) }
	m.checkListener = func(ctx context.Context, t *table) error {
		if m.pollsOften.Load() {
			return nil
		}
		return checkListener(ctx, driver, t, m.misconfigured)
	}
	m.testParker = sync.OnceValues(func() (*core.Parker, error) { return locks.NewParker(testNamespace, noWaker{}) })

	in, err := m.install(s.schema)
	if err != nil {
		return nil, err
	}
	m.current.Store(in)
	m.hasListener = driver.SupportsListener()
	return m, nil
}

// IsMiddleware implements [rivertype.Middleware].
func (*Middleware) IsMiddleware() bool { return true }

// Work implements [rivertype.WorkerMiddleware]: it runs doInner under the job's
// lock, or snoozes the job until its turn.
func (m *Middleware) Work(ctx context.Context, job *rivertype.JobRow, doInner func(context.Context) error) error {
	m.noteUse()
	notes := deliveredNotes(ctx, job)
	if err := clearNotes(ctx, notes); err != nil {
		return err
	}
	doInner = hideNotes(job, notes, doInner)
	supersededInStep := false
	if m.settings.Policy == core.PolicyReplace {
		doInner = noticeSupersededStep(&supersededInStep, doInner)
	}
	var out joblock.Outcome
	if client := clientOf(ctx); client == nil {
		out = m.workInTest(ctx, job, doInner)
	} else {
		w := working{m, m.current.Load().use(), job, client}
		d, err := w.prepare(ctx, notes)
		if err != nil {
			if w.sequencer != nil {
				w.keepOrder(ctx, notes, m.guard.StoredName(ctx, job))
			}
			return err
		}
		if w.sequencer != nil {
			doInner = w.monitored(doInner)
		}
		left := notes.Wait.place()
		left.Namespace = cmp.Or(left.Namespace, w.firstNamespace)
		out = m.guard.Run(ctx, w.parker, job, d, left, doInner)
		w.keepOrder(ctx, notes, out.Unplaced)
		if out.PutBack != nil {
			return w.snooze(ctx, d, notes, out)
		}
		if out.Started && out.Err == nil && m.configured.Load() {
			m.warnOfUnused()
		}
	}
	switch {
	case supersededInStep:
		return river.JobSnooze(0)
	case out.Skipped():
		// This fails only if Work was called directly, with no row to mark.
		_ = river.MetadataSet(ctx, skippedKey, joblock.Name(out.Place.Lock))
		passSteps(ctx, notes)
	case out.Acknowledged:
		passSteps(ctx, notes)
	case !out.Started:
		return notStarted(ctx, out.Err)
	}
	return out.Err
}

// describe returns the delivery of a job that River has fetched.
func describe(guard *joblock.Guard[*rivertype.JobRow], job *rivertype.JobRow) jobdriver.Delivery {
	d := guard.Delivery(job.Queue, strconv.FormatInt(job.ID, 10), job.Kind)
	d.LastAttempt, d.Failures = job.Attempt >= job.MaxAttempts, len(job.Errors)
	return d
}

// notStarted returns the result for a job that err has kept from its worker. Before 0.44,
// River charges an attempt for a job that a hard stop cancels, but never for a snooze.
func notStarted(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return river.JobSnooze(0)
	}
	return err
}

// clearNotes is needed because River merges metadata. An old mark would make the
// worker's own snooze look like a park, and a job that was run again look skipped.
func clearNotes(ctx context.Context, n notes) error {
	var err error
	if n.Mark != "" {
		err = river.MetadataSet(ctx, markKey, "")
	}
	if n.Skipped != "" && err == nil {
		err = river.MetadataSet(ctx, skippedKey, "")
	}
	return annotate(err)
}

func annotate(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("riverlock: %w", err)
}
