package faults

import (
	"context"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// What a worker does with a job, whichever system delivers it.

var parking = []core.ParkOption{core.WithBackstop(fallback), core.WithGrace(grace), core.WithWaitSlots(jobWorkers / 2)}

// serve starts a server, of which s has what differs between the systems.
func (w *worker) serve(system jobSystem, s fleet.Server) (stop func(), _ error) {
	s.Workers, s.Queues, s.Handle = jobWorkers, []string{pausedQueue, mergingQueue}, w.handle
	s.Locks, s.Parking, s.Key = w.locks, parking, lockOf
	s.Types = []string{system.kindPrefix + "a", system.kindPrefix + "b"}
	merging := s
	merging.Policy = core.PolicyCoalesce
	routes := map[string]*fleet.Middleware{mergingQueue: system.Middleware(merging)}
	s.Route = func(d fleet.Delivery) *fleet.Middleware { return routes[d.Queue] }
	s.Failed = func(id string, err error) { w.steady.HSet(context.Background(), failed, system.key(id), err.Error()) }
	s.Around = func(ctx context.Context, d fleet.Delivery, locked func(context.Context) error) error {
		key := system.key(d.ID)
		lock, _ := lockOf(d.Job)
		t := &tenancy{hold: hold{Worker: w.Worker, Lock: lock, Weight: 1, Called: now()}, pulse: &w.pulse}
		if err := locked(context.WithValue(ctx, deliveryKey{}, delivery{key, d.Queue, t})); err != nil {
			return err
		}
		return w.steady.HSet(context.Background(), finished, key, d.Spent).Err()
	}
	return system.Serve(s)
}

// delivery is one handing of a job to this worker.
type delivery struct {
	key, queue string
	tenancy    *tenancy
}

type deliveryKey struct{}

// handle is a job's work.
func (w *worker) handle(ctx context.Context, _ fleet.Job) error {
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
