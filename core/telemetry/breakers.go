package telemetry

import (
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/queuedlock/qlock/core"
)

// breakers keeps the values of qlock.breaker.open between collections, since the oldest
// supported OpenTelemetry has no gauge that does.
type breakers struct {
	mu   sync.Mutex
	open map[string]int64 // by node
}

// note leaves out "half-open", which is still an outage.
func (b *breakers) note(e *core.Event) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e.Breaker {
	case "open":
		b.open[e.Node] = 1
	case "closed":
		b.open[e.Node] = 0
	}
}

func (b *breakers) observe(gauges metric.Observer, gauge metric.Int64ObservableGauge) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for node, open := range b.open {
		gauges.ObserveInt64(gauge, open, metric.WithAttributes(nodeKey.String(node)))
	}
}
