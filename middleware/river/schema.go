package riverlock

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
)

const (
	// configureWait is how long a middleware that is not used waits for Configure, which may
	// name another schema. It cannot wait for a first job, since all the jobs may be parked.
	configureWait = time.Second
	stepTimeout   = 10 * time.Second
	stepRetry     = time.Second
)

// schemaState is a middleware's dealings with the jobs of one schema.
type schemaState struct {
	table      *table
	setup      *setup
	statements *statements
	sequencer  *sequencer      // nil unless the policy is an ordered one
	system     jobdriver.Waker // the sequencer, or a plain waker

	begin sync.Once
	used  chan struct{} // closed by use
	stop  func()        // ends its background work

	ready chan struct{} // closed once the next two are set
	// firstNamespace is the one that the user gave, or the default without the table's
	// id. A job whose note names no namespace was parked under it.
	firstNamespace string
	parker         *core.Parker
}

// install returns the state for a schema. It does no I/O until it is used.
func (m *Middleware) install(schema string) (*schemaState, error) {
	jobs, err := m.newTable(schema)
	if err != nil {
		return nil, err
	}
	in := &schemaState{table: jobs, used: make(chan struct{}), ready: make(chan struct{})}
	in.setup = &setup{table: jobs, log: m.misconfigured, right: map[string]bool{}}
	in.statements = newStatements(jobs, spaceFor(m.settings.Namespace), m.misconfigured)
	plain := &waker{table: jobs, setup: in.setup, guard: m.guard, firstNamespace: &in.firstNamespace, configured: &m.configured}
	if in.system = plain; m.settings.Policy.IsOrdered() {
		in.sequencer = &sequencer{waker: plain, sql: in.statements, adopted: map[[2]string]bool{}}
		in.system, plain.sequencer = in.sequencer, in.sequencer
	}
	life, stop := background.Until(m.locks.Done())
	in.stop = stop
	go m.startUp(life, in)
	return in, nil
}

// use has the start-up begin now.
func (in *schemaState) use() *schemaState {
	in.begin.Do(func() { close(in.used) })
	return in
}

// startUp runs the steps that need the database, in order, each until it succeeds or life ends.
func (m *Middleware) startUp(life context.Context, in *schemaState) {
	select {
	case <-in.used:
	case <-time.After(configureWait):
	case <-life.Done():
	}
	failures := 0
	retry(life, func(ctx context.Context) error {
		err := m.startParker(ctx, in)
		// The first failure may be a shutdown, or a database that is still starting.
		if failures++; err != nil && failures == 2 {
			m.misconfigured.Warn("cannot identify River's database; its jobs are snoozed until that works", zap.Error(err))
		}
		return err
	})
	if in.parker == nil {
		return
	}
	context.AfterFunc(life, in.parker.Close)
	// River's migrations may not have run yet. Jobs must not wait for the id meanwhile, and
	// should not start without it if it is there.
	identified := attempt(life, func(ctx context.Context) error { return m.identify(ctx, in) }) == nil
	close(in.ready)
	retry(life, in.setup.checkTable)
	retry(life, func(ctx context.Context) error { return m.checkListener(ctx, in.table) })
	if !identified {
		retry(life, func(ctx context.Context) error { return m.identify(ctx, in) })
	}
}

func attempt(life context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(life, stepTimeout)
	defer cancel()
	return step(ctx)
}

func retry(life context.Context, step func(context.Context) error) {
	for attempt(life, step) != nil {
		if !background.Sleep(life, stepRetry) {
			return
		}
	}
}

func (m *Middleware) startParker(ctx context.Context, in *schemaState) (err error) {
	if in.firstNamespace = m.settings.Namespace; in.firstNamespace == "" {
		database, schema, err := in.table.identify(ctx)
		if err != nil {
			return err
		}
		// This leaves out the host and the directory, which processes may spell differently.
		in.firstNamespace = "river:" + filepath.Base(database) + ":" + schema
	}
	in.parker, err = m.locks.NewParker(in.firstNamespace, in.system, m.settings.Parking...)
	return err
}

// identify adds the table's id to the default namespace, since databases on two servers
// can have one name.
func (m *Middleware) identify(ctx context.Context, in *schemaState) error {
	if m.settings.Namespace != "" {
		return nil
	}
	id, err := in.table.id(ctx)
	if err != nil {
		return err
	}
	return in.parker.SetNamespace(in.firstNamespace + ":" + id)
}

// checkParking lets New reject bad options before the real parker can be made.
func checkParking(s *settings) error {
	trial := core.NewInMemory()
	defer trial.Close()
	_, err := trial.NewParker(cmp.Or(s.Namespace, testNamespace), noWaker{}, s.Parking...)
	return err
}
