package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// span records a span that ends now. Made after the fact, it needs no state
// between events, and none can be left open.
func (o *Observer) span(ctx context.Context, name string, took time.Duration, e *core.Event, outcome attribute.KeyValue, failed bool) {
	end := time.Now()
	_, span := o.tracer.Start(ctx, name, trace.WithTimestamp(end.Add(-took)))
	if span.IsRecording() {
		span.SetAttributes(append(describe(e), outcome)...)
		if failed && e.Err != nil {
			span.SetStatus(codes.Error, valid(e.Err.Error()))
		}
	}
	span.End(trace.WithTimestamp(end))
}

func describe(e *core.Event) []attribute.KeyValue {
	attrs := []attribute.KeyValue{attribute.String("qlock.name", valid(e.Name)), attribute.String("qlock.request", e.RequestID)}
	if e.Reason != "" {
		attrs = append(attrs, reasonKey.String(string(e.Reason)))
	}
	if e.Token != 0 {
		attrs = append(attrs, attribute.Int64("qlock.token", e.Token))
	}
	if e.Job != (jobdriver.Job{}) {
		attrs = append(attrs, queueKey.String(valid(e.Job.Queue)), attribute.String("qlock.job.id", valid(e.Job.ID)))
	}
	return attrs
}
