// Package logging keeps a misconfiguration from being silent in a program that
// gave qlock no logger.
package logging

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// configName names the logger of misconfigurations.
const configName = "config"

// Misconfigured warns of something that only the user can mend.
func Misconfigured(logger *zap.Logger, msg string, fields ...zap.Field) {
	logger.Named(configName).Warn(msg, fields...)
}

// Fallback returns the logger of a client that was given none. It passes
// misconfigurations to [slog.Default], and drops the rest.
func Fallback() *zap.Logger { return zap.New(fallback{}) }

type fallback struct{ fields []zap.Field }

func (fallback) Enabled(level zapcore.Level) bool { return level >= zap.WarnLevel }

func (f fallback) With(fields []zap.Field) zapcore.Core {
	return fallback{slices.Concat(f.fields, fields)}
}

func (f fallback) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if strings.HasSuffix(entry.LoggerName, configName) {
		return checked.AddCore(entry, f)
	}
	return checked
}

func (f fallback) Write(entry zapcore.Entry, fields []zap.Field) error {
	values := zapcore.NewMapObjectEncoder()
	for _, field := range slices.Concat(f.fields, fields) {
		field.AddTo(values)
	}
	var attrs []slog.Attr
	for _, key := range slices.Sorted(maps.Keys(values.Fields)) {
		attrs = append(attrs, slog.Any(key, values.Fields[key]))
	}
	slog.LogAttrs(context.Background(), slog.LevelWarn, "qlock: "+entry.Message, attrs...)
	return nil
}

func (fallback) Sync() error { return nil }
