package telemetry

import (
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

// Option configures an [Observer].
type Option func(*config)

type config struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	group   func(name string) string
}

// WithMeterProvider sends metrics to provider. The default is the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithTracerProvider sends spans to provider. The default is the global one.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithGroups gives the locks' metrics the attribute qlock.group, which is what
// group returns for the lock's name, unless that is "". The function must have
// few results, give the same for the same name, and be safe for concurrent use.
// By default all locks are counted together.
func WithGroups(group func(name string) string) Option { return func(c *config) { c.group = group } }
