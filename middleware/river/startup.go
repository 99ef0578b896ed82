package riverlock

import (
	"context"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/logging"
)

const (
	stepTimeout = 10 * time.Second
	stepRetry   = time.Second
)

// startUp runs the steps that need the database, in order, each until it
// succeeds or locks is closed. It runs in the background so that New does no
// I/O, and does not wait for a first job, since all the jobs may be parked.
func startUp(locks *core.Client, steps ...func(context.Context) error) {
	life, end := context.WithCancel(context.Background())
	defer end()
	go func() {
		select {
		case <-locks.Done():
			end()
		case <-life.Done():
		}
	}()
	for len(steps) > 0 {
		ctx, cancel := context.WithTimeout(life, stepTimeout)
		err := steps[0](ctx)
		cancel()
		if err == nil {
			steps = steps[1:]
			continue
		}
		if !background.Sleep(life, stepRetry) {
			return
		}
	}
}

// discoverNamespace returns a step that calls start with the default namespace,
// which only the database knows.
func discoverNamespace(t *table, log *zap.Logger, start func(namespace string) error) func(context.Context) error {
	failures := 0
	return func(ctx context.Context) error {
		namespace, err := defaultNamespace(ctx, t)
		if err == nil {
			err = start(namespace)
		}
		// The first failure may be a shutdown, or a database that is still starting.
		if failures++; err != nil && failures == 2 {
			logging.Misconfigured(log, "cannot identify River's database; its jobs are snoozed until that works", zap.Error(err))
		}
		return err
	}
}

// defaultNamespace leaves out the host and the directory, which the processes of
// one installation may spell differently.
func defaultNamespace(ctx context.Context, t *table) (string, error) {
	database, schema, err := t.identify(ctx)
	return "river:" + filepath.Base(database) + ":" + schema, err
}

// checkParking lets New reject bad options before the real parker can be made.
func checkParking(w *waker, opts []core.ParkOption) error {
	trial := core.NewInMemory()
	defer trial.Close()
	_, err := trial.NewParker("river", w, opts...)
	return err
}
