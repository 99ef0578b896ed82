package backend

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/echo"
	"github.com/queuedlock/qlock/internal/logging"
)

const probeInterval = 250 * time.Millisecond

// server is what the backends on a server have in common.
type server struct {
	Config
	name          string // of its kind, for the log
	misconfigured *zap.Logger
}

func newServer(name string, config Config) *server {
	return &server{Config: config, name: name, misconfigured: logging.Misconfigured(config.Log, time.Minute)}
}

// markDown sets down until probe reports an answer. Reads skip the server meanwhile, so that they do
// not each wait out the timeout. A circuit breaker would spend callers on its probes.
func (s *server) markDown(down *atomic.Bool, cause error, probe func() (answers bool)) {
	if !down.CompareAndSwap(false, true) {
		return
	}
	s.Log.Warn(s.name+" does not answer; each process loads for itself until it does", zap.Error(cause))
	go func() {
		defer down.Store(false)
		ctx, cancel := background.Until(s.Closed)
		defer cancel()
		for background.Sleep(ctx, probeInterval) {
			if probe() {
				s.Log.Info(s.name + " answers again")
				return
			}
		}
	}()
}

// logRefusal reports a misconfiguration. Get goes on working, so nothing else would show that
// the cache does not.
func (s *server) logRefusal(advice string, err error) {
	s.misconfigured.Warn(s.name+" refuses the cache's commands, so each process loads for itself; check "+advice,
		zap.Error(err))
}

// keepWatching calls watch, which returns when it may have missed a change, until the cache is closed.
func (s *server) keepWatching(w Watcher, advice string, watch func(context.Context, *echo.Monitor, Watcher) error) {
	ctx, cancel := background.Until(s.Closed)
	defer cancel()
	proven := atomic.Pointer[time.Time]{} // when a subscription was last known to work
	proven.Store(new(time.Now()))
	m := &echo.Monitor{Timeout: trustFor, Rest: time.Second, Changed: func(error) { proven.Store(new(time.Now())) }}
	m.Listen = func(ctx context.Context) error {
		defer w.Reset()
		err := watch(ctx, m, w)
		if !m.Hearing() && time.Since(*proven.Load()) > time.Second { // whatever the cause, it is no passing fault
			return errors.Join(echo.ErrSilent, err)
		}
		return err
	}
	m.Impossible = func(err error) {
		s.misconfigured.Warn("the cache's invalidations do not arrive, so WithLocal is off until they do; check "+advice,
			zap.Error(err))
	}
	m.Run(ctx)
}
