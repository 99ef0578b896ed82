package telemetry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

// scanPatience keeps a collection within Prometheus's default time-out of 10 s.
const scanPatience = 5 * time.Second

// ObserveParked reports qlock.parked, the number of parked jobs in the locks whose
// names start with prefix, until the registration is undone or locks is closed.
//
// No process knows that number, since one parks a job and another wakes it. So
// every collection scans the store for it, as [core.Client.Locks] does. Call this in
// one process, or take the maximum over processes, never the sum.
//
// If the scan fails or takes over five seconds, the gauge is left out and a
// warning goes to the client's logger. A group is left out while none of its
// locks is in use.
func (o *Observer) ObserveParked(locks *core.Client, prefix string) (metric.Registration, error) {
	count := func(ctx context.Context, groups map[string]int) error {
		for lock, err := range report.Scan(ctx, locks, prefix) {
			if err != nil {
				return err
			}
			groups[o.groupOf(lock.Name)] += lock.Parked
		}
		return nil
	}
	observe := func(gauges metric.Observer, group string, parked int) {
		gauges.ObserveInt64(o.parked, int64(parked), labels(group))
	}
	return registerScan(o.meter, locks, "the parked jobs", count, observe, o.parked)
}

// backlog is the ordered jobs of one group.
type backlog struct{ halted, deferred int64 }

// ObserveOrdered reports two gauges for the lock names that start with prefix, until
// the registration is undone or locks is closed: qlock.halted, the names that a
// failed job has halted, and qlock.deferred, the ordered jobs that are behind an
// earlier one, up to [jobdriver.MaxBehind] for each sequence.
//
// Every collection reads [core.Client.Sequences]. Call this in one process, or take
// the maximum over processes, never the sum.
//
// If that fails or takes over five seconds, the gauges are left out and a warning
// goes to the client's logger. A group is left out while none of its names waits.
func (o *Observer) ObserveOrdered(locks *core.Client, prefix string) (metric.Registration, error) {
	count := func(ctx context.Context, groups map[string]backlog) error {
		lastHalted := "" // a name's sequences, one for each namespace, come together
		for s, err := range locks.Sequences(ctx, prefix) {
			if err != nil {
				return err
			}
			group := o.groupOf(s.First.Lock)
			b := groups[group]
			b.deferred += int64(s.Behind)
			if s.First.Halted && s.First.Lock != lastHalted {
				b.halted, lastHalted = b.halted+1, s.First.Lock
			}
			groups[group] = b
		}
		return nil
	}
	observe := func(gauges metric.Observer, group string, b backlog) {
		gauges.ObserveInt64(o.halted, b.halted, labels(group))
		gauges.ObserveInt64(o.deferred, b.deferred, labels(group))
	}
	return registerScan(o.meter, locks, "the ordered jobs", count, observe, o.halted, o.deferred)
}

// registerScan has each collection count what is in the store by group, and observe each group.
func registerScan[T any](meter metric.Meter, locks *core.Client, what string,
	count func(context.Context, map[string]T) error, observe func(metric.Observer, string, T), set ...metric.Observable,
) (metric.Registration, error) {
	if locks == nil {
		return nil, fmt.Errorf("%w: the client is nil", core.ErrInvalid)
	}
	return meter.RegisterCallback(func(ctx context.Context, gauges metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, scanPatience)
		defer cancel()
		groups := map[string]T{}
		switch err := count(ctx, groups); {
		case errors.Is(err, core.ErrClosed):
		case err != nil: // returning it would have some readers drop every other metric too
			locks.Logger().Warn("could not count "+what, zap.Error(err))
		case len(groups) == 0:
			observe(gauges, "", *new(T)) // tells "none" from "unknown"
		default:
			for group, total := range groups {
				observe(gauges, group, total)
			}
		}
		return nil
	}, set...)
}
