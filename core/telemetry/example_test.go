package telemetry_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/telemetry"
)

func Example() {
	spans := tracetest.NewSpanRecorder()
	observer, err := telemetry.New(
		telemetry.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))),
		telemetry.WithGroups(func(name string) string {
			kind, _, _ := strings.Cut(name, ":")
			return kind
		}))
	if err != nil {
		log.Fatal(err)
	}
	locks := core.NewInMemory(core.WithObserver(observer))
	defer locks.Close()

	_ = locks.Do(context.Background(), "account:7", func(context.Context) error { return nil })
	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// qlock.wait
	// qlock.hold
}
