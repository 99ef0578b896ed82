package locktest

import (
	"log"
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// Log has the lines that [slog.Default] has been given.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// CaptureLog replaces [slog.Default] until the test ends. The test cannot be parallel.
func CaptureLog(tb testing.TB) *Log {
	captured := &Log{}
	logger, output, flags := slog.Default(), log.Writer(), log.Flags()
	slog.SetDefault(slog.New(slog.NewTextHandler(captured, &slog.HandlerOptions{Level: slog.LevelDebug})))
	tb.Cleanup(func() {
		slog.SetDefault(logger)
		log.SetOutput(output) // SetDefault has changed these too
		log.SetFlags(flags)
	})
	return captured
}

// Write implements [io.Writer].
func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

// String returns all the lines.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Want fails the test unless the log has text.
func (l *Log) Want(tb testing.TB, text string) {
	tb.Helper()
	if all := l.String(); !strings.Contains(all, text) {
		tb.Errorf("%q is not in the log:\n%s", text, all)
	}
}
