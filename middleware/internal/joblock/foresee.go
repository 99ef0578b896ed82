package joblock

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// The locks of a job that is not being delivered are only a guess, and a wrong one makes the job wait
// for nothing. So there is none unless jobs of its type are known to come to this middleware, ahead of any
// other lock, and the user's functions need nothing but the job.

// Queued is a job that is not being delivered.
type Queued = jobdriver.QueuedJob[core.Option]

// maxRoutes bounds the memory for an application that makes up job types as it goes.
const maxRoutes = 4096

// routes has the types of job that have been given locks, in each queue.
type routes struct {
	mu     sync.Mutex
	byType map[[2]string]route
}

type route struct {
	depth       int // as in Place
	foreseeable bool
}

func (r *routes) note(d jobdriver.Delivery, depth int, foreseeable bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byType == nil || len(r.byType) >= maxRoutes {
		r.byType = map[[2]string]route{}
	}
	key := [2]string{d.Queue, d.Type}
	earlier, known := r.byType[key]
	r.byType[key] = route{depth, foreseeable && (!known || earlier.foreseeable)}
}

func (r *routes) of(d jobdriver.Delivery) route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byType[[2]string{d.Queue, d.Type}]
}

// Foresee returns the job that d describes, with the locks that its delivery would take, and the depth
// for its [Place]. left is the place that is stored with it, if any.
func (g *Guard[J]) Foresee(ctx context.Context, job J, d jobdriver.Delivery, left Place) (_ Queued, depth int) {
	queued, route := Queued{Delivery: d}, g.routes.of(d)
	if !route.foreseeable {
		return queued, 0
	}
	probe := &probeContext{Context: ctx}
	t := g.termsOrNone(probe, job)
	if probe.read.Load() {
		g.routes.note(d, route.depth, false)
		return queued, 0
	}
	if left.Marker != "" && (left.Depth != route.depth || !slices.Contains(t.names, left.Lock)) {
		return queued, 0 // its delivery gives up the place under the other name
	}
	if t.main == "" {
		queued.Delivery = Unordered(d)
	}
	if left.isInLine() {
		queued.Namespace = left.Namespace
	}
	queued.Marker, queued.Name, queued.Options = left.Marker, t.main, t.opts
	return queued, route.depth
}

// termsOrNone returns no terms if one of the user's functions fails or panics.
func (g *Guard[J]) termsOrNone(ctx context.Context, job J) terms {
	defer func() { _ = recover() }()
	t, _ := g.terms(ctx, job)
	return t
}

// probeContext has no values, and notes whether it is asked for one.
type probeContext struct {
	context.Context //nolint:containedctx // it is a context

	read atomic.Bool
}

func (p *probeContext) Value(any) any {
	p.read.Store(true)
	return nil
}
