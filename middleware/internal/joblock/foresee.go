package joblock

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/jobdriver"
)

// The locks of a job that is not being delivered are only a guess, and a wrong one makes the job wait
// for nothing. So a guess counts only if jobs of its type are known to come to this middleware, ahead of any
// other lock, and the user's functions need nothing but the job.

const (
	// ForeseeTime is how long a caller should go on with the jobs of one page, since the user's functions may be slow.
	ForeseeTime = time.Second
	// JoinPage is how many of a queue's next jobs are read for [Joinable].
	JoinPage = 1000
)

// Queued is a job that is not being delivered.
type Queued = jobdriver.QueuedJob[core.Option]

// inQueue identifies a job, or a type of job, in one queue.
type inQueue struct{ queue, key string }

// route is what is known of a type of job that has been given locks, in one queue.
type route struct {
	depth       int // as in Place
	foreseeable bool
}

func (g *Guard[J]) noteRoute(d jobdriver.Delivery, depth int, foreseeable bool) {
	g.routes.Update(inQueue{d.Queue, d.Type}, func(earlier route, known bool) route {
		return route{depth, foreseeable && (!known || earlier.foreseeable)}
	})
}

// Supersedes reports whether the guard's policy skips a job for a later one.
func (g *Guard[J]) Supersedes() bool { return g.settings.Policy.Supersedes() }

// HasLocked reports whether the guard has given locks to a job of a queue and a type.
func (g *Guard[J]) HasLocked(queue, jobType string) bool {
	_, known := g.routes.Get(inQueue{queue, jobType})
	return known
}

// Foresee returns the job that d describes, with the locks that its delivery would take, and the depth
// for its [Place]. left is the place that is stored with it, if any.
func (g *Guard[J]) Foresee(ctx context.Context, job J, d jobdriver.Delivery, left Place) (_ Queued, depth int) {
	queued := Queued{Delivery: d}
	route, known := g.routes.Get(inQueue{d.Queue, d.Type})
	if g.Supersedes() {
		// Such a job is never put back early, so only its name matters, and that depends on the job alone.
		queued.Name = g.StoredName(ctx, job)
		queued.Unsure = !known && queued.Name != ""
		return queued, 0
	}
	probe := &probeContext{Context: ctx, queue: d.Queue}
	if known && !route.foreseeable {
		return g.unsure(probe, job, d, known), 0
	}
	t, failed := g.termsOrNone(probe, job)
	if probe.read.Load() && known {
		g.noteRoute(d, route.depth, false)
		g.misconfigured.Warn("a burst of jobs holds up their queue, since their key function or WithLockFunc reads a value from its context",
			zap.String("type", d.Type))
	}
	if failed || probe.read.Load() {
		return g.unsure(probe, job, d, known), 0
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
	queued.Unsure = !known && len(t.names) > 0
	return queued, route.depth
}

// unsure returns a job whose locks cannot be foreseen. If it is ordered, it still has its name, which depends on
// the job alone. One with no name and of a type that is not known is most likely another middleware's.
func (g *Guard[J]) unsure(ctx context.Context, job J, d jobdriver.Delivery, known bool) Queued {
	queued := Queued{Delivery: d}
	if d.Policy.IsOrdered() {
		queued.Name = g.StoredName(ctx, job)
	}
	queued.Unsure = known || queued.Name != ""
	return queued
}

// Joinable returns those of jobs that are to join the sequences names. It leaves out any that
// could get ahead of an earlier job of its name, whose type may not come to this middleware.
func Joinable[T interface{ Foreseen() Queued }](jobs []T, names []string) (joinable []T) {
	open := map[string]bool{}
	for _, name := range names {
		open[name] = true
	}
	for _, job := range jobs {
		switch foreseen := job.Foreseen(); {
		case foreseen.Sequence != "":
		case foreseen.Unsure:
			delete(open, foreseen.Name)
		case open[foreseen.Name]:
			joinable = append(joinable, job)
		}
	}
	return joinable
}

// termsOrNone reports whether one of the user's functions fails or panics.
func (g *Guard[J]) termsOrNone(ctx context.Context, job J) (_ terms, failed bool) {
	defer func() { failed = recover() != nil || failed }()
	t, err := g.terms(ctx, job)
	return t, err != nil
}

// probeContext has only the job's queue, and notes whether it is asked for another value.
type probeContext struct {
	context.Context //nolint:containedctx // it is a context

	queue string
	read  atomic.Bool
}

type queueKey struct{}

func (p *probeContext) Value(key any) any {
	if key == (queueKey{}) {
		return p.queue
	}
	if key != cancelKey {
		p.read.Store(true)
	}
	return nil
}

// ForeseenQueue returns the queue of the job for which [Guard.Foresee] has made ctx, if it has.
func ForeseenQueue(ctx context.Context) (queue string, ok bool) {
	queue, ok = ctx.Value(queueKey{}).(string)
	return queue, ok
}

// cancelKey is what package context asks a parent for, whenever a function derives a context with a time-out.
var cancelKey = func() any {
	parent, cancel := context.WithCancel(context.Background())
	defer cancel()
	recorder := &keyRecorder{Context: parent}
	_, stop := context.WithCancel(recorder)
	stop()
	return recorder.key
}()

type keyRecorder struct {
	context.Context //nolint:containedctx // it is a context

	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return r.Context.Value(key)
}
