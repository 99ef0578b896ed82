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
	if locks == nil {
		return nil, fmt.Errorf("%w: the client is nil", core.ErrInvalid)
	}
	return o.meter.RegisterCallback(func(ctx context.Context, gauges metric.Observer) error {
		// Returning the error would have some readers drop every other metric too.
		parked, err := o.countParked(ctx, locks, prefix)
		if err != nil && !errors.Is(err, core.ErrClosed) {
			locks.Logger().Warn("could not count the parked jobs", zap.Error(err))
		}
		for group, n := range parked {
			gauges.ObserveInt64(o.parked, int64(n), labels(group))
		}
		return nil
	}, o.parked)
}

func (o *Observer) countParked(ctx context.Context, locks *core.Client, prefix string) (map[string]int, error) {
	ctx, cancel := context.WithTimeout(ctx, scanPatience)
	defer cancel()
	parked := map[string]int{}
	for lock, err := range report.Scan(ctx, locks, prefix) {
		if err != nil {
			return nil, err
		}
		parked[o.groupOf(lock.Name)] += lock.Parked
	}
	if len(parked) == 0 {
		parked[""] = 0 // tells "none" from "unknown"
	}
	return parked, nil
}
