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

// ObserveParked reports on the lines of the locks whose names start with prefix, until the registration
// is undone or locks is closed: qlock.parked, the number of parked jobs, and qlock.wait.oldest and
// qlock.wait.stalled for the place "line".
//
// No process knows those, since one parks a job and another wakes it. So
// every collection scans the store, as [core.Client.Locks] does. Call this in
// one process, or take the maximum over processes, never the sum.
//
// If the scan fails or takes over five seconds, the gauges are left out and a
// warning goes to the client's logger. A group is left out while none of its
// locks is in use.
func (o *Observer) ObserveParked(locks *core.Client, prefix string) (metric.Registration, error) {
	count := func(ctx context.Context, groups map[string]backlog) error {
		for line, err := range report.Lines(ctx, locks, prefix) {
			if err != nil {
				return err
			}
			group := o.groupOf(line.Name)
			b := groups[group]
			b.jobs += int64(line.Parked)
			b.noteWait(line.Oldest, line.Stalled)
			groups[group] = b
		}
		return nil
	}
	observe := func(gauges metric.Observer, group string, b backlog) {
		gauges.ObserveInt64(o.parked, b.jobs, labels(group))
		o.observeWaits(gauges, "line", group, b)
	}
	return registerScan(o.meter, locks, "the parked jobs", count, observe, o.parked, o.oldest, o.stalled)
}

// backlog is the parked or the ordered jobs of one group.
type backlog struct {
	jobs, halted    int64
	oldest, stalled time.Duration
}

func (b *backlog) noteWait(oldest, stalled time.Duration) {
	b.oldest, b.stalled = max(b.oldest, oldest), max(b.stalled, stalled)
}

func (o *Observer) observeWaits(gauges metric.Observer, place, group string, b backlog) {
	attributes := labels(group, placeKey.String(place))
	gauges.ObserveFloat64(o.oldest, b.oldest.Seconds(), attributes)
	gauges.ObserveFloat64(o.stalled, b.stalled.Seconds(), attributes)
}

// ObserveOrdered reports on the ordered jobs of the lock names that start with prefix, until
// the registration is undone or locks is closed: qlock.halted, the names that a failed job has
// halted; qlock.deferred, the jobs behind an earlier one, up to [jobdriver.MaxBehind] for each
// sequence; and qlock.wait.oldest and qlock.wait.stalled for the place "sequence".
//
// Every collection reads [core.Client.Sequences]. Call this in one process, or take
// the maximum over processes, never the sum.
//
// If that fails or takes over five seconds, the gauges are left out and a warning
// goes to the client's logger. A group is left out while none of its names waits.
func (o *Observer) ObserveOrdered(locks *core.Client, prefix string) (metric.Registration, error) {
	var fronts fronts
	count := func(ctx context.Context, groups map[string]backlog) error {
		lastHalted := "" // a name's sequences, one for each namespace, come together
		for s, err := range fronts.track(report.Fronts(ctx, locks, prefix)) {
			if err != nil {
				return err
			}
			group := o.groupOf(s.First.Lock)
			b := groups[group]
			b.jobs += int64(s.Behind)
			b.noteWait(s.oldest, s.stalled)
			if s.First.Halted && s.First.Lock != lastHalted {
				b.halted, lastHalted = b.halted+1, s.First.Lock
			}
			groups[group] = b
		}
		return nil
	}
	observe := func(gauges metric.Observer, group string, b backlog) {
		gauges.ObserveInt64(o.halted, b.halted, labels(group))
		gauges.ObserveInt64(o.deferred, b.jobs, labels(group))
		o.observeWaits(gauges, "sequence", group, b)
	}
	return registerScan(o.meter, locks, "the ordered jobs", count, observe, o.halted, o.deferred, o.oldest, o.stalled)
}

// registerScan has each collection count what is in the store by group, and observe each group.
func registerScan(meter metric.Meter, locks *core.Client, what string,
	count func(context.Context, map[string]backlog) error, observe func(metric.Observer, string, backlog),
	set ...metric.Observable,
) (metric.Registration, error) {
	if locks == nil {
		return nil, fmt.Errorf("%w: the client is nil", core.ErrInvalid)
	}
	return meter.RegisterCallback(func(ctx context.Context, gauges metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, scanPatience)
		defer cancel()
		groups := map[string]backlog{}
		switch err := count(ctx, groups); {
		case errors.Is(err, core.ErrClosed):
		case err != nil: // returning it would have some readers drop every other metric too
			locks.Logger().Warn("could not count "+what, zap.Error(err))
		case len(groups) == 0:
			observe(gauges, "", backlog{}) // tells "none" from "unknown"
		default:
			for group, total := range groups {
				observe(gauges, group, total)
			}
		}
		return nil
	}, set...)
}
