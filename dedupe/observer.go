package dedupe

import (
	"context"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/logging"
)

// Observer is told what a cache does. Its methods are called concurrently, and
// callers wait for them, so they must be quick.
type Observer interface {
	// ObserveGet is called as a Get returns, unless the Get ended before it had
	// looked in the cache. GetMany calls it for each key.
	ObserveGet(ctx context.Context, cache string, result Result)
	// ObserveLoad is called for each run of a loader in this process. err is nil
	// if the loader gave a value or ErrNotFound.
	ObserveLoad(ctx context.Context, cache string, took time.Duration, err error)
}

// Result says how a Get was answered.
type Result int

const (
	// Hit is a fresh answer from the server or the local tier, be it a value or "not found".
	Hit Result = iota + 1
	// Stale is an expired value, served during a refresh or after a failed load.
	Stale
	// Miss is a wait for a load that all processes share, whatever came of it.
	Miss
	// Bypass is a wait for a load that this process ran for itself alone, as it
	// does in an outage.
	Bypass
)

// String returns "hit", "stale", "miss" or "bypass".
func (r Result) String() string {
	if r < Hit || r > Bypass {
		return "Result(" + strconv.Itoa(int(r)) + ")"
	}
	return [...]string{Hit: "hit", Stale: "stale", Miss: "miss", Bypass: "bypass"}[r]
}

type noObserver struct{}

func (noObserver) ObserveGet(context.Context, string, Result)                {}
func (noObserver) ObserveLoad(context.Context, string, time.Duration, error) {}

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
