package telemetry

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/metric"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
)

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
	if locks == nil {
		return nil, fmt.Errorf("%w: the client is nil", core.ErrInvalid)
	}
	return o.meter.RegisterCallback(func(ctx context.Context, gauges metric.Observer) error {
		// Returning the error would have some readers drop every other metric too.
		groups, err := o.countOrdered(ctx, locks, prefix)
		if err != nil && !errors.Is(err, core.ErrClosed) {
			locks.Logger().Warn("could not count the ordered jobs", zap.Error(err))
		}
		for group, b := range groups {
			gauges.ObserveInt64(o.halted, b.halted, labels(group))
			gauges.ObserveInt64(o.deferred, b.deferred, labels(group))
		}
		return nil
	}, o.halted, o.deferred)
}

func (o *Observer) countOrdered(ctx context.Context, locks *core.Client, prefix string) (map[string]backlog, error) {
	ctx, cancel := context.WithTimeout(ctx, scanPatience)
	defer cancel()
	groups := map[string]backlog{}
	lastHalted := "" // a name's sequences, one for each namespace, come together
	for s, err := range locks.Sequences(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		group := o.groupOf(s.First.Lock)
		b := groups[group]
		b.deferred += int64(s.Behind)
		if s.First.Halted && s.First.Lock != lastHalted {
			b.halted, lastHalted = b.halted+1, s.First.Lock
		}
		groups[group] = b
	}
	if len(groups) == 0 {
		groups[""] = backlog{} // tells "none" from "unknown"
	}
	return groups, nil
}
