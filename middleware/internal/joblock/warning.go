package joblock

import (
	"sync"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/logging"
)

// Warning reports one misconfiguration, however often it is found. The zero
// value is ready.
type Warning struct{ once sync.Once }

// Log logs the misconfiguration, on the first call only.
func (w *Warning) Log(logger *zap.Logger, msg string, fields ...zap.Field) {
	w.once.Do(func() { logging.Misconfigured(logger, msg, fields...) })
}
