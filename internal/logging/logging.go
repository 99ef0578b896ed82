// Package logging writes qlock's log to log/slog. It also keeps a failure from being
// silent in a program that gave qlock no logger.
package logging

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Recover keeps a panic in the user's code from qlock's own work, and logs it. It must be deferred.
func Recover(logger *zap.Logger, what string) {
	if value := recover(); value != nil {
		logger.Error(what+" panicked", zap.Any("panic", value), zap.StackSkip("stack", 1))
	}
}

// Fallback returns the logger of a client that was given none. It passes warnings and errors to
// [log/slog.Default]. An outage fails every request, and must not flood the log of a program that
// did not ask for one. So each message may come ten times, which shows a few cases, and then rarely.
func Fallback() *zap.Logger { return zap.New(fallback{limit(toSlog{}, time.Second, 10)}) }

// returnedName names the logger of [Returned].
const returnedName = "returned"

// Returned gives a logger for errors that their callers get too. [Fallback] drops those.
func Returned(logger *zap.Logger) *zap.Logger { return logger.Named(returnedName) }

// fallback is the filter of [Fallback].
type fallback struct{ zapcore.Core }

func (fallback) Enabled(level zapcore.Level) bool { return level >= zap.WarnLevel }

func (f fallback) With(fields []zap.Field) zapcore.Core { return fallback{f.Core.With(fields)} }

func (f fallback) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !f.Enabled(entry.Level) || strings.HasSuffix(entry.LoggerName, returnedName) {
		return checked
	}
	return f.Core.Check(entry, checked)
}

// FromSlog returns a logger that passes everything to target.
func FromSlog(target *slog.Logger) *zap.Logger { return zap.New(toSlog{target: target}) }

// toSlog implements [zapcore.Core].
type toSlog struct {
	target *slog.Logger // nil for whichever is the default at the time
	fields []zap.Field
}

// levelOf relies on both packages having Info at 0, with slog's levels 4 apart.
func levelOf(level zapcore.Level) slog.Level { return 4 * slog.Level(min(level, zap.ErrorLevel)) }

func (c toSlog) logger() *slog.Logger { return cmp.Or(c.target, slog.Default()) }

func (c toSlog) Enabled(level zapcore.Level) bool {
	return c.logger().Enabled(context.Background(), levelOf(level))
}

func (c toSlog) With(fields []zap.Field) zapcore.Core {
	return toSlog{c.target, slices.Concat(c.fields, fields)}
}

func (c toSlog) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c toSlog) Write(entry zapcore.Entry, fields []zap.Field) error {
	var attrs []slog.Attr
	for _, field := range slices.Concat(c.fields, fields) {
		values := zapcore.NewMapObjectEncoder()
		field.AddTo(values)
		for key, value := range values.Fields {
			attrs = append(attrs, slog.Any(key, value))
		}
	}
	c.logger().LogAttrs(context.Background(), levelOf(entry.Level), "qlock: "+entry.Message, attrs...)
	return nil
}

func (toSlog) Sync() error { return nil }
