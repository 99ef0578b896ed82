// Command telemetry serves the metrics of some live locks and of a cache, for
// Prometheus to scrape. It needs no server.
//
//	go run ./examples/telemetry [-port N] [-redis URL]
//	curl http://127.0.0.1:9464/metrics
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/telemetry"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/examples/internal/demo"
)

var port = flag.Int("port", 9464, "the loopback port to listen on")

func main() { demo.Main(run) }

func run(ctx context.Context, out io.Writer, rdb *redis.Client) error {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return err
	}
	observer, err := telemetry.New(
		telemetry.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))),
		telemetry.WithGroups(func(name string) string {
			kind, _, _ := strings.Cut(name, ":")
			return kind
		}))
	if err != nil {
		return err
	}
	locks, err := core.New(rdb, core.WithObserver(observer), core.WithPrefix("qlock-example-"+rand.Text()[:8]))
	if err != nil {
		return err
	}
	defer locks.Close()
	if _, err := observer.ObserveParked(locks, ""); err != nil {
		return err
	}
	rates := dedupe.New[float64](locks, rdb, "rates", dedupe.WithTTL(2*time.Second), dedupe.WithObserver(observer))

	ctx, stop := context.WithCancel(ctx)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for i := range 6 {
		callers.Go(func() { bill(ctx, locks, rates, fmt.Sprint("account:", i%2)) })
	}
	return demo.Serve(ctx, out, *port, "/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
}

// bill makes traffic until ctx ends. Its failures show in the metrics.
func bill(ctx context.Context, locks *core.Client, rates *dedupe.Cache[float64], account string) {
	const step = 100 * time.Millisecond
	for demo.Pause(ctx, step/2) == nil {
		_, _ = rates.Get(ctx, "EUR", func(ctx context.Context) (float64, error) { return 1.1, demo.Pause(ctx, step) })
		_ = locks.Do(ctx, account, func(ctx context.Context) error { return demo.Pause(ctx, step) }, core.WithWait(step*3/2))
	}
}
