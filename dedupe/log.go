package dedupe

import (
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/queuedlock/qlock/internal/logging"
)

// logger has a warning for each fault that every Get could run into.
type logger struct {
	*zap.Logger
	undecodable, unstored, bypassed, failed *warning
}

// warning is a message that is logged at most once a second.
type warning struct {
	log     *zap.Logger
	message string
	limit   rate.Sometimes
}

// newLogger is for a cache that servesOld values if it may hide a failed load behind one.
func newLogger(base *zap.Logger, cache string, servesOld bool) *logger {
	log := base.Named("dedupe").With(zap.String("cache", cache))
	warn := func(message string) *warning {
		return &warning{log: log, message: message, limit: rate.Sometimes{Interval: time.Second}}
	}
	l := &logger{
		Logger:      log,
		undecodable: warn("a cache entry does not decode; treating it as a miss"),
		unstored:    warn("a loaded value was not stored"),
		bypassed:    warn("cannot share a load with other processes"),
		failed:      warn("a load failed"),
	}
	if !servesOld {
		l.failed.log = logging.Returned(log)
	}
	return l
}

func (w *warning) warn(key string, err error) {
	w.limit.Do(func() { w.log.Warn(w.message, zap.String("key", key), zap.Error(err)) })
}
