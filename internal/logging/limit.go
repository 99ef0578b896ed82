package logging

import (
	"math"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"
)

// Once is the interval of a message that is never repeated.
const Once = time.Duration(math.MaxInt64)

// Rarely returns a logger that writes each message at most once in an interval. It is for faults
// that every request can run into.
func Rarely(logger *zap.Logger, interval time.Duration) *zap.Logger {
	return logger.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return limit(core, interval, 1) }))
}

// Misconfigured is [Rarely] for what only the user can fix.
func Misconfigured(logger *zap.Logger, interval time.Duration) *zap.Logger {
	return Rarely(logger.Named("config"), interval)
}

// limited passes on each message in a burst, and then once in an interval. zap's own sampler would
// take 450 KB for each logger.
type limited struct {
	zapcore.Core
	interval time.Duration
	burst    int
	// limiters has a *rate.Limiter for each message. Messages are constants, so they are few.
	limiters *sync.Map
}

func limit(core zapcore.Core, interval time.Duration, burst int) zapcore.Core {
	return limited{core, interval, burst, new(sync.Map)}
}

func (l limited) With(fields []zap.Field) zapcore.Core {
	l.Core = l.Core.With(fields)
	return l
}

func (l limited) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	limiter, known := l.limiters.Load(entry.Message)
	if !known {
		limiter, _ = l.limiters.LoadOrStore(entry.Message, rate.NewLimiter(rate.Every(l.interval), l.burst))
	}
	if !limiter.(*rate.Limiter).Allow() { //nolint:forcetypeassert // it has nothing else
		return checked
	}
	return l.Core.Check(entry, checked)
}
