package backend

import (
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/queuedlock/qlock/internal/logging"
)

const probeInterval = 250 * time.Millisecond

// server is what the backends on a server have in common.
type server struct {
	Config
	name string // of its kind, for the log

	refusals, deafness rate.Sometimes
}

func newServer(name string, config Config) *server {
	return &server{Config: config, name: name, refusals: rate.Sometimes{Interval: time.Minute}, deafness: rate.Sometimes{Interval: time.Minute}}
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
		for s.sleep(probeInterval) {
			if probe() {
				s.Log.Info(s.name + " answers again")
				return
			}
		}
	}()
}

// sleep reports false if the cache is closed first.
func (s *server) sleep(d time.Duration) bool {
	select {
	case <-s.Closed:
		return false
	case <-time.After(d):
		return true
	}
}

// logRefusal reports a misconfiguration. Get goes on working, so nothing else would show that
// the cache does not.
func (s *server) logRefusal(advice string, err error) {
	s.refusals.Do(func() {
		logging.Misconfigured(s.Log, s.name+" refuses the cache's commands, so each process loads for itself; check "+advice, zap.Error(err))
	})
}

// keepWatching calls watch, which returns when it may have missed a change, until the cache is
// closed. watch reports whether it had worked before that.
func (s *server) keepWatching(w Watcher, advice string, watch func() (worked bool, _ error)) {
	for failures := 0; ; failures++ {
		worked, err := watch()
		if w.Reset(); worked {
			failures = 0
		}
		if !s.sleep(time.Duration(min(failures, 20)+1) * probeInterval) {
			return
		}
		if failures >= 2 {
			s.deafness.Do(func() {
				logging.Misconfigured(s.Log, "the cache's invalidations do not arrive, so WithLocal is off until they do; check "+advice, zap.Error(err))
			})
		}
	}
}
