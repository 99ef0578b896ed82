// Package logging writes qlock's log to log/slog. It also keeps a failure from being
// silent in a program that gave qlock no logger.
package logging

import (
	"context"
	"log/slog"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// configName names the logger of misconfigurations.
const configName = "config"

// Misconfigured warns of something that only the user can mend.
func Misconfigured(logger *zap.Logger, msg string, fields ...zap.Field) {
	logger.Named(configName).Warn(msg, fields...)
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

func (c toSlog) logger() *slog.Logger {
	if c.target == nil {
		return slog.Default()
	}
	return c.target
}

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
