package riverlock

import (
	"context"
	"reflect"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/middleware/internal/joblock"
)

// workingClient is a [river.Client] of any transaction type.
type workingClient interface {
	ID() string
	Schema() string
	Stopped() <-chan struct{}
}

// clientOf returns the client that works a job, or nil in a unit test. That either has no client,
// or has one that was never started.
//
// River gives out the client only to a caller that names its transaction type, and the
// middleware's driver may have another. So this watches what River takes from the context.
func clientOf(ctx context.Context) workingClient {
	watched := &watchedContext{Context: ctx}
	_, _ = river.ClientFromContextSafely[struct{}](watched)
	if watched.client == nil || watched.client.Stopped() == nil {
		return nil
	}
	return watched.client
}

type watchedContext struct {
	context.Context //nolint:containedctx // it is a context

	client workingClient
}

func (c *watchedContext) Value(key any) any {
	value := c.Context.Value(key)
	c.client, _ = value.(workingClient)
	return value
}

// hasHooks reports whether a client's Config still has the hooks as its ErrorHandler and Logger.
// With either replaced, a failure could pass for a success. River does not show a client's Config,
// so this reads a private field, and reports false if that is not as expected.
func hasHooks(client workingClient, h *outcomeHooks) bool {
	config := reflect.Indirect(reflect.Indirect(reflect.ValueOf(client)).FieldByName("config"))
	if !config.IsValid() || config.Type() != reflect.TypeFor[river.Config]() {
		return false
	}
	return config.FieldByName("ErrorHandler").Equal(reflect.ValueOf(h)) && config.FieldByName("Logger").Equal(reflect.ValueOf(h.logger))
}

// testNamespace is that of jobs in unit tests.
const testNamespace = "river:test"

// noWaker is for jobs that are never parked.
type noWaker struct{}

func (noWaker) Wake(_ context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	return make([]jobdriver.WakeResult, len(jobs)), nil
}

// workInTest runs a job that no client would deliver again. So it waits for its lock in place,
// and has no order to keep. Its row may be in a transaction that has the database's only
// connection, so nothing here needs that.
func (m *Middleware) workInTest(ctx context.Context, job *rivertype.JobRow, doInner func(context.Context) error) joblock.Outcome {
	parker, err := m.testParker()
	if err != nil {
		return joblock.Outcome{Err: err}
	}
	d := joblock.Unordered(describe(m.guard, job))
	d.Pinned = true
	return m.guard.Run(ctx, parker, job, d, joblock.Place{}, doInner)
}
