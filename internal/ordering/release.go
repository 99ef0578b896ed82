package ordering

import (
	"context"

	"github.com/queuedlock/qlock/internal/parking"
	"github.com/queuedlock/qlock/internal/store"
)

// Release ends every sequence, and returns how many deferred jobs it woke. It wakes
// jobs before it removes them, so that a call which fails can be repeated.
func (o *Orderer) Release(ctx context.Context, system parking.JobSystem) (woken int, _ error) {
	for cursor := ""; ; {
		names, err := o.nextNames(ctx, &cursor, waitingPage, false)
		if err != nil || len(names) == 0 {
			return woken, err
		}
		for _, name := range names {
			n, err := o.release(ctx, system, name)
			if woken += n; err != nil {
				return woken, err
			}
		}
		if o.publish(names, nil); cursor == "" {
			return woken, nil
		}
	}
}

func (o *Orderer) release(ctx context.Context, system parking.JobSystem, name string) (woken int, _ error) {
	for {
		jobs, err := o.config.Sequencer.List(ctx, name, nil, store.Batch)
		if err != nil || len(jobs) == 0 {
			return woken, err
		}
		var places []parking.Place
		for _, job := range jobs {
			if place := o.place(job); job.State == Deferred {
				place.Bulk = true
				places = append(places, place)
			}
		}
		if _, err := system.Wake(ctx, places); err != nil {
			return woken, err
		}
		woken += len(places)
		if err := o.config.Sequencer.Remove(ctx, jobs); err != nil {
			return woken, err
		}
	}
}
