// Package telemetry reports locks and caches to OpenTelemetry. It imports only
// the API: the application brings the SDK and an exporter.
//
//	observer, err := telemetry.New()
//	locks, err := core.New(rdb, core.WithObserver(observer))
//	cache := dedupe.New[Report](locks, rdb, "reports", dedupe.WithObserver(observer))
//
// # Metrics
//
//	qlock.requests             requests that ended, by outcome
//	qlock.wait.duration        their time in line, by outcome
//	qlock.hold.duration        time from grant to end, by outcome
//	qlock.waiters              requests that wait in this process
//	qlock.holders              locks that this process holds
//	qlock.events               every event, by its kind
//	qlock.wake.failures        wakes of parked jobs that failed, by queue
//	qlock.breaker.open         1 from a breaker's opening until it closes, by node
//	qlock.parked               parked jobs in the store; see [Observer.ObserveParked]
//	qlock.halts                halts of ordered jobs that began, by queue
//	qlock.halted               names that are halted; see [Observer.ObserveOrdered]
//	qlock.deferred             ordered jobs behind an earlier one; the same
//	qlock.rescues              ordered jobs that were retried for a dead worker, by queue
//	qlock.wait.oldest          the longest wait in a line or a sequence; from either of those calls
//	qlock.wait.stalled         the longest time since one of those last moved; the same
//	qlock.cache.gets           by cache and result
//	qlock.cache.load.duration  by cache and outcome
//
// A lock's name is never an attribute of a metric, since names are unbounded.
// [WithGroups] maps them to a few groups that are.
//
// Under [core.WithSampling] the metrics cover the sampled requests alone, except
// that qlock.events also counts every expiry, loss, outage, refusal and forced
// unlock, and that no failed wake, halt or rescue is left out.
//
// The file alerts.yml beside this package has alert rules for Prometheus.
//
// # Spans
//
// "qlock.wait" and "qlock.hold" are children of the span in the caller's context,
// and carry the lock's name. Each is recorded when it ends, so the work's own
// spans are siblings of the hold. A job has one wait span, in the trace of its
// last delivery, which reaches back over its time parked.
package telemetry
