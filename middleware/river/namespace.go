package riverlock

import (
	"context"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
)

const (
	discoveryTimeout = 5 * time.Second
	discoveryRetry   = time.Second
)

// discoverNamespace calls start with the default namespace, which only the
// database knows. It runs in the background so that New does no I/O, and does
// not wait for a first job, since all the jobs may be parked.
func discoverNamespace(locks *core.Client, w *waker, start func(namespace string) error) {
	for attempt := 0; ; attempt++ {
		ctx, cancel := context.WithTimeout(context.Background(), discoveryTimeout)
		namespace, err := w.namespace(ctx)
		cancel()
		if err == nil {
			err = start(namespace)
		}
		if err == nil {
			return
		}
		select {
		case <-locks.Done():
			return
		case <-time.After(discoveryRetry):
		}
		if attempt == 0 {
			locks.Logger().Warn("cannot identify River's database; its jobs are snoozed until that works", zap.Error(err))
		}
	}
}

// namespace leaves out the host and the directory, which the processes of one
// installation may spell differently.
func (w *waker) namespace(ctx context.Context) (string, error) {
	var database, schema string
	if err := w.exec.QueryRow(ctx, w.dialect.identify, w.schema).Scan(&database, &schema); err != nil {
		return "", err
	}
	return "river:" + filepath.Base(database) + ":" + schema, nil
}

// checkParking lets New reject bad options before the real parker can be made.
func checkParking(w *waker, opts []core.ParkOption) error {
	trial := core.NewInMemory()
	defer trial.Close()
	_, err := trial.NewParker("river", w, opts...)
	return err
}
