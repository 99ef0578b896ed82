package riverlock

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// cancelling is a user's ErrorHandler, which cancels each job that fails.
type cancelling struct{ calls atomic.Int32 }

func (c *cancelling) HandleError(context.Context, *rivertype.JobRow, error) *river.ErrorHandlerResult {
	c.calls.Add(1)
	return &river.ErrorHandlerResult{SetCancelled: true}
}

func (c *cancelling) HandlePanic(ctx context.Context, job *rivertype.JobRow, _ any, _ string) *river.ErrorHandlerResult {
	return c.HandleError(ctx, job, nil)
}

func TestConfigureKeepsTheUsersMiddlewareAndErrorHandler(t *testing.T) {
	eachDatabase(t, func(f *fixture) {
		var locked atomic.Int32
		own := river.WorkerMiddlewareFunc(func(ctx context.Context, _ *rivertype.JobRow, doInner func(context.Context) error) error {
			if _, ok := core.FromContext(ctx); ok {
				locked.Add(1)
			}
			return doInner(ctx)
		})
		handler, mw := &cancelling{}, f.ordered()
		f.insert("fails", nil)
		f.insert("panics", nil)
		f.serveConfigured(mw, &river.Config{Middleware: []rivertype.Middleware{own}, ErrorHandler: handler}, 2, func(_ context.Context, job *river.Job[syncArgs]) error {
			if job.Args.Name == "panics" {
				panic("on purpose")
			}
			return errors.New("on purpose")
		})
		f.await("fails", rivertype.JobStateCancelled)
		f.await("panics", rivertype.JobStateCancelled)
		if handler.calls.Load() != 2 || locked.Load() != 2 {
			f.Errorf("the handler had %d calls, and the middleware ran %d times under a lock", handler.calls.Load(), locked.Load())
		}
	})
}

func TestConfigureInstallsEachMiddlewareOnceAndLeavesItsArgumentAlone(t *testing.T) {
	t.Parallel()
	f := onSQLite(t)
	first, second := f.middleware(JobKind()), f.middleware(JobKind())
	var own river.WorkerMiddlewareFunc = func(context.Context, *rivertype.JobRow, func(context.Context) error) error { return nil }
	given := with(own, first)
	cfg := first.Configure(second.Configure(first.Configure(given)))
	if got := cfg.Middleware; len(got) != 4 || got[0] != cfg.ErrorHandler.(rivertype.Middleware) || got[1] != second || got[3] != first {
		t.Errorf("the middleware is %v", got)
	}
	if len(given.Middleware) != 2 || given.ErrorHandler != nil || given.FetchCooldown != 0 {
		t.Errorf("the given Config became %+v", given)
	}
	cfg = first.Configure(&river.Config{WorkerMiddleware: []rivertype.WorkerMiddleware{own}})
	if f.newClient(cfg); len(cfg.Middleware) != 0 || !slices.Contains(cfg.JobInsertMiddleware, rivertype.JobInsertMiddleware(first)) { //nolint:staticcheck // users still have these
		t.Errorf("with River's deprecated lists, the Config is %+v", cfg)
	}
}

func TestConfigureLowersOnlyTheTimesThatAreUnset(t *testing.T) {
	t.Parallel()
	mw := onPostgres(t, "").middleware(JobKind())
	const ms = time.Millisecond
	for _, tc := range []struct {
		given          *river.Config
		cooldown, poll time.Duration
	}{
		{nil, 10 * ms, 0},
		{&river.Config{FetchCooldown: 70 * ms}, 70 * ms, 0},
		{&river.Config{PollOnly: true}, 10 * ms, 50 * ms},
		{&river.Config{PollOnly: true, FetchPollInterval: time.Second}, 10 * ms, time.Second},
		{&river.Config{PollOnly: true, Queues: map[string]river.QueueConfig{"slow": {FetchCooldown: 70 * ms}}}, 10 * ms, 70 * ms},
	} {
		if got := mw.Configure(tc.given); got.FetchCooldown != tc.cooldown || got.FetchPollInterval != tc.poll {
			t.Errorf("%+v got the cooldown %v and the interval %v", tc.given, got.FetchCooldown, got.FetchPollInterval)
		}
	}
}

func TestConfigurePassesLogLinesOnAtTheUsersLevel(t *testing.T) {
	t.Parallel()
	var out bytes.Buffer
	cfg := onSQLite(t).middleware(JobKind()).Configure(&river.Config{Logger: slog.New(slog.NewTextHandler(&out, nil))})
	cfg.ErrorHandler.(*outcomeHooks).pending[&outcome{}] = struct{}{}
	logger := cfg.Logger.With("client", 1)
	logger.Debug("hidden")
	logger.Info("shown")
	if got := out.String(); strings.Contains(got, "hidden") || !strings.Contains(got, "msg=shown client=1") {
		t.Errorf("the log has %q", got)
	}
}

func TestConfigureTakesTheSchemaEvenAfterAStartOnAnotherApplication(t *testing.T) {
	t.Parallel()
	driver := connect(t, testserver.PostgresDatabase(t), "ours")
	newFixture(t, driver, "")
	f := newFixture(t, driver, "ours")
	release := f.hold("sync")
	mw := f.middleware(JobKind(), alwaysPark, WithSchema(""), WithNamespace("app"))
	f.started(mw)
	f.serveConfigured(mw, &river.Config{Schema: "ours"}, 1, succeed)
	f.insert("job", nil)
	f.await("job", rivertype.JobStateScheduled)
	release()
	if f.await("job", rivertype.JobStateCompleted); f.schemaWarnings() != 0 {
		t.Errorf("logged %v", f.logs.All())
	}

	defer func() {
		if err, _ := recover().(error); !errors.Is(err, core.ErrInvalid) {
			t.Errorf("a second schema gave %v", err)
		}
	}()
	mw.Configure(&river.Config{Schema: "other"})
}

func TestOneCallToConfigureServesEveryListedMiddleware(t *testing.T) {
	driver := connect(t, testserver.PostgresDatabase(t), "jobs")
	f := newFixture(t, driver, "jobs")
	told, listed := New(f.locks, driver, Fixed("a")), New(f.locks, driver, JobKind(), WithPolicy(core.PolicyOrdered))
	cfg := told.Configure(&river.Config{Schema: "jobs", Logger: silent, Middleware: []rivertype.Middleware{listed}})
	expect.OK(t, listed.CreateOrderIndexes(t.Context()))
	var locked atomic.Int32
	f.admin = f.serve(cfg, 2, func(ctx context.Context, _ *river.Job[syncArgs]) error {
		outer, _ := f.locks.Inspect(ctx, "a") // a failure leaves it unlocked
		if lease, _ := core.FromContext(ctx); lease.Name() == "sync" && outer.Locked {
			locked.Add(1)
		}
		return nil
	})
	f.insert("first", nil)
	f.insert("second", nil)
	f.await("second", rivertype.JobStateCompleted)
	expect.Equal(t, "jobs under both locks", locked.Load(), 2)
	if f.logs.Len() != 0 {
		t.Errorf("logged %v", f.logs.All())
	}
}

func TestAMiddlewareThatIsInNoConfigIsReported(t *testing.T) {
	f := onSQLite(t)
	mw := f.middleware(Fixed("a"))
	f.middleware(Fixed("forgotten"))
	f.serveConfigured(mw, &river.Config{}, 1, func(context.Context, *river.Job[syncArgs]) error { return nil })
	f.insert("job", nil)
	f.await("job", rivertype.JobStateCompleted)
	warnings := f.logs.FilterMessageSnippet("in no River Config").All()
	if len(warnings) != 1 || !strings.Contains(warnings[0].ContextMap()["made_at"].(string), "fixture_test.go:") {
		t.Errorf("logged %v", f.logs.All())
	}
}

func TestAJobCountsAsOneBusyWorkerInSeveralMiddlewares(t *testing.T) {
	t.Parallel()
	f := onSQLite(t)
	cfg := f.middleware(ArgsField("", "name")).Configure(&river.Config{Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1}}})
	busy := make(chan int64, 2)
	f.serveConfigured(f.middleware(ByType(map[string]KeyFunc{"other": JobKind()})), cfg, 1, func(ctx context.Context, job *river.Job[syncArgs]) error {
		busy <- workersOf(ctx, job.Queue).Busy.Load()
		return nil
	})
	for _, name := range []string{"a", "b"} {
		f.insert(name, nil)
		expect.Equal(t, "busy workers", testserver.Receive(t, busy), 1)
	}
}
