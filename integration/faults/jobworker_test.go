package faults

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/core"
)

// What a worker does with a job, whichever system delivers it.

var parking = []core.ParkOption{core.WithBackstop(backstop), core.WithGrace(grace), core.WithWaitSlots(jobWorkers / 2)}

// delivery is one handing of a job to this worker.
type delivery struct {
	key, queue, lock string
	retried          int
	tenancy          *tenancy
}

type deliveryKey struct{}

// deliver calls locked, which is the lock middleware around handle.
func (w *worker) deliver(ctx context.Context, d delivery, locked func(context.Context) error) error {
	d.tenancy = &tenancy{hold: hold{Worker: w.Worker, Lock: d.lock, Weight: 1, Called: now()}, pulse: &w.pulse}
	if err := locked(context.WithValue(ctx, deliveryKey{}, d)); err != nil {
		return err
	}
	return w.steady.HSet(context.Background(), finished, d.key, d.retried).Err()
}

// handle is a job's work.
func (w *worker) handle(ctx context.Context) error {
	d := ctx.Value(deliveryKey{}).(delivery)
	if d.queue == mergingQueue {
		return w.steady.HSet(context.Background(), started, d.key, int64(now())).Err()
	}
	lease, _ := core.FromContext(ctx)
	d.tenancy.occupy(lease, func(t *tenancy) { t.stay(30 * time.Millisecond) })
	w.report(report{Hold: &d.tenancy.hold})
	return nil
}

func (w *worker) observeJob(ctx context.Context, e core.Event) {
	if d, ok := ctx.Value(deliveryKey{}).(delivery); ok && (e.Kind == core.EventGaveUp || e.Kind == core.EventParked) {
		w.report(report{PutBack: &putBack{Key: d.key, At: now(), Parked: e.Kind == core.EventParked}})
	}
}

func (w *worker) noteFailure(key string, err error) {
	w.steady.HSet(context.Background(), failed, key, err.Error())
}
