package ordering

import (
	"context"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/store"
)

// Release ends every sequence, and returns how many deferred jobs it woke. It wakes
// jobs before it removes them, so that a call which fails can be repeated.
func (o *Orderer) Release(ctx context.Context) (woken int, _ error) {
	o.checking.Lock()
	defer o.checking.Unlock()
	for cursor, more := "", true; more; more = cursor != "" {
		names, err := o.nextNames(ctx, &cursor, waitingPage, false)
		if err != nil {
			return woken, err
		}
		for _, name := range names {
			n, err := o.release(ctx, name)
			if woken += n; err != nil {
				return woken, err
			}
		}
	}
	o.session.Send(removeRound(o.namespace()))
	return woken, o.removeSummaries(ctx)
}

// removeSummaries goes by the store, since a summary can outlast its sequence, and
// no process is left that would check it.
func (o *Orderer) removeSummaries(ctx context.Context) error {
	for op := (store.ListSummaries{Count: store.Batch}); ; {
		page, err := o.session.Call(ctx, op)
		if err != nil || len(page.Summaries) == 0 {
			return err
		}
		var names []string
		for _, s := range page.Summaries {
			if s.Namespace == o.namespace() {
				names = append(names, s.Lock)
			} else if o.parker.Serves(s.Namespace) {
				o.removeSummary(s)
			}
		}
		if err := o.publish(ctx, names, nil); err != nil {
			return err
		}
		op.After = page.Cursor
	}
}

func (o *Orderer) release(ctx context.Context, name string) (woken int, _ error) {
	for {
		jobs, err := o.sequencer.List(ctx, name, nil, store.Batch)
		if err != nil || len(jobs) == 0 {
			return woken, err
		}
		var places []jobdriver.ParkedJob
		for _, job := range jobs {
			if place := o.place(job); job.State == jobdriver.Deferred {
				place.Bulk = true
				places = append(places, place)
			}
		}
		if _, err := o.sequencer.Wake(ctx, places); err != nil {
			return woken, err
		}
		woken += len(places)
		if err := o.sequencer.Remove(ctx, jobs); err != nil {
			return woken, err
		}
	}
}
