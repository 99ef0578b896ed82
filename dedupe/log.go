package dedupe

import (
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/logging"
)

// logger has a warning for each fault that every Get could run into, and writes it at most once a second.
type logger struct {
	*zap.Logger
	undecodable, unstored, bypassed, failed func(key string, err error)
}

// newLogger is for a cache that servesOld values if it may hide a failed load behind one.
func newLogger(base *zap.Logger, cache string, servesOld bool) *logger {
	log := base.Named("dedupe").With(zap.String("cache", cache))
	rarely := logging.Rarely(log, time.Second)
	warning := func(to *zap.Logger, message string) func(string, error) {
		return func(key string, err error) { to.Warn(message, zap.String("key", key), zap.Error(err)) }
	}
	failures := logging.Returned(rarely)
	if servesOld {
		failures = rarely
	}
	return &logger{
		Logger:      log,
		undecodable: warning(rarely, "a cache entry does not decode; treating it as a miss"),
		unstored:    warning(rarely, "a loaded value was not stored"),
		bypassed:    warning(rarely, "cannot share a load with other processes"),
		failed:      warning(failures, "a load failed"),
	}
}
