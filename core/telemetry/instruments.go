package telemetry

import (
	"errors"

	"go.opentelemetry.io/otel/metric"
)

// buckets reach from one round trip to an hour in line. The SDK's own suit
// milliseconds, not seconds.
var buckets = []float64{0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600}

type instruments struct {
	requests, events, cacheGets  metric.Int64Counter
	wakeFailures, halts, waits   metric.Int64Counter
	rescues                      metric.Int64Counter
	oldest, stalled              metric.Float64ObservableGauge
	waiters, holders             metric.Int64UpDownCounter
	waitTime, holdTime, loadTime metric.Float64Histogram
	breakerOpen                  metric.Int64ObservableGauge
	parked, halted, deferred     metric.Int64ObservableGauge
}

func (i *instruments) create(meter metric.Meter) error {
	about, unit := metric.WithDescription, metric.WithUnit
	seconds := func(name, description string) (metric.Float64Histogram, error) {
		return meter.Float64Histogram(name, about(description), unit("s"), metric.WithExplicitBucketBoundaries(buckets...))
	}
	var errs [18]error
	i.requests, errs[0] = meter.Int64Counter("qlock.requests", about("Requests for a lock that have ended."), unit("{request}"))
	i.events, errs[1] = meter.Int64Counter("qlock.events", about("Events of every kind."), unit("{event}"))
	i.cacheGets, errs[2] = meter.Int64Counter("qlock.cache.gets", about("Reads of a cache."), unit("{get}"))
	i.waiters, errs[3] = meter.Int64UpDownCounter("qlock.waiters", about("Requests that wait in this process."), unit("{request}"))
	i.holders, errs[4] = meter.Int64UpDownCounter("qlock.holders", about("Locks that this process holds."), unit("{lock}"))
	i.waitTime, errs[5] = seconds("qlock.wait.duration", "Time in line, time parked included.")
	i.holdTime, errs[6] = seconds("qlock.hold.duration", "Time from a grant to the end of the hold.")
	i.loadTime, errs[7] = seconds("qlock.cache.load.duration", "Time that a cache's loader ran.")
	i.breakerOpen, errs[8] = meter.Int64ObservableGauge("qlock.breaker.open", about("1 from a circuit breaker's opening until it closes."))
	i.parked, errs[9] = meter.Int64ObservableGauge("qlock.parked", about("Parked jobs in the store, of all processes."), unit("{job}"))
	i.wakeFailures, errs[10] = meter.Int64Counter("qlock.wake.failures", about("Wakes of parked jobs that failed."), unit("{wake}"))
	i.halts, errs[11] = meter.Int64Counter("qlock.halts", about("Times that a failed job has halted the ordered jobs of its name."), unit("{halt}"))
	i.halted, errs[12] = meter.Int64ObservableGauge("qlock.halted", about("Names whose ordered jobs are halted, of all processes."), unit("{name}"))
	i.deferred, errs[13] = meter.Int64ObservableGauge("qlock.deferred", about("Ordered jobs behind an earlier one, of all processes."), unit("{job}"))
	i.waits, errs[14] = meter.Int64Counter("qlock.waits", about("Requests that were not granted at once, by the reason."), unit("{request}"))
	i.rescues, errs[15] = meter.Int64Counter("qlock.rescues", about("Ordered jobs that were retried because their worker was gone."), unit("{job}"))
	i.oldest, errs[16] = meter.Float64ObservableGauge("qlock.wait.oldest", about("How long the oldest waiter has waited."), unit("s"))
	i.stalled, errs[17] = meter.Float64ObservableGauge("qlock.wait.stalled", about("The longest time since a name with waiters last moved."), unit("s"))
	return errors.Join(errs[:]...)
}
