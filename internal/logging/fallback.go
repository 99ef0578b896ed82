package logging

import (
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"
)

// An outage fails every request, and must not flood the log of a program that did not ask
// for one. So each message may come in a burst, which shows a few cases, and then rarely.
const (
	fallbackBurst     = 10
	fallbackPerSecond = 1
)

// returnedName names the logger of [Returned].
const returnedName = "returned"

// Fallback returns the logger of a client that was given none. It passes warnings and
// errors to [log/slog.Default], and drops the rest.
func Fallback() *zap.Logger { return zap.New(fallback{Core: toSlog{}, limits: &limits{}}) }

// Returned gives a logger for errors that their callers get too. [Fallback] drops those.
func Returned(logger *zap.Logger) *zap.Logger { return logger.Named(returnedName) }

// fallback is the filter of [Fallback].
type fallback struct {
	zapcore.Core
	limits *limits
}

func (f fallback) Enabled(level zapcore.Level) bool { return level >= zap.WarnLevel }

func (f fallback) With(fields []zap.Field) zapcore.Core {
	return fallback{f.Core.With(fields), f.limits}
}

func (f fallback) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !f.Enabled(entry.Level) || strings.HasSuffix(entry.LoggerName, returnedName) || !f.limits.allow(entry.Message) {
		return checked
	}
	return f.Core.Check(entry, checked)
}

// limits has a limiter for each message. Messages are constants, so they are few. zap's own
// sampler would take 450 KB for each client.
type limits struct {
	mu        sync.Mutex
	byMessage map[string]*rate.Limiter
}

func (l *limits) allow(message string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byMessage == nil {
		l.byMessage = map[string]*rate.Limiter{}
	}
	if l.byMessage[message] == nil {
		l.byMessage[message] = rate.NewLimiter(fallbackPerSecond, fallbackBurst)
	}
	return l.byMessage[message].Allow()
}
