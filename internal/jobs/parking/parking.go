// Package parking lets a job keep its place in a lock's line without keeping a
// worker. A job whose turn is not near is parked: it leaves a place that needs no
// renewals, and goes back to its job system. Shortly before its turn it is woken.
//
// A [Parker] serves one namespace of a job system. A [JobWait] takes one
// delivery to its lock, and plugs into the plain wait as its [session.Exit]. A
// [Router] brings each wake to a parker that can carry it out.
package parking

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/pacing"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Key returns a job as the store knows it.
func Key(j jobdriver.Job) string {
	return url.QueryEscape(j.Namespace) + "/" + url.QueryEscape(j.Queue) + "/" + url.QueryEscape(j.ID)
}

// ParseKey undoes [Key]. A part that it cannot read is empty.
func ParseKey(key string) (j jobdriver.Job) {
	namespace, rest, _ := strings.Cut(key, "/")
	queue, id, _ := strings.Cut(rest, "/")
	j.Namespace, _ = url.QueryUnescape(namespace)
	j.Queue, _ = url.QueryUnescape(queue)
	j.ID, _ = url.QueryUnescape(id)
	return j
}

// Settings is the timing of parking. The options of package core document it.
type Settings struct {
	Lead, Grace, FallbackDelay time.Duration
	// Slots is how many jobs may wait in their workers, if those are not known or FixedSlots is set.
	Slots      int
	FixedSlots bool
}

// maxNamespaces bounds the namespaces that one parker serves. Jobs name theirs, and others can
// write to a job's record.
const maxNamespaces = 8

// Parker parks and wakes the jobs of one namespace. That may be renamed, and jobs may then
// still be parked under the earlier names.
type Parker struct {
	session  *session.Session
	router   *Router
	settings Settings
	waker    jobdriver.Waker
	// workers are those of the latest delivery that named its own.
	workers atomic.Pointer[pacing.Workers]
	wakes   wakeQueue
	touched touched
	life    context.Context
	stop    context.CancelFunc

	mu        sync.Mutex
	namespace string
	served    []string // only ever appended to
}

// NewParker returns a parker, which checks its namespace's locks until it or the session
// is closed.
func (r *Router) NewParker(namespace string, waker jobdriver.Waker, settings Settings) *Parker {
	p := &Parker{session: r.session, router: r, settings: settings, waker: waker}
	p.wakes.parker = p
	p.workers.Store(pacing.NewWorkers(2 * settings.Slots))
	p.life, p.stop = context.WithCancel(r.session.Context())
	p.SetNamespace(namespace)
	r.add(p)
	r.session.Tasks().Go(p.check)
	return p
}

// Stop ends the parker's checking. It still takes wakes.
func (p *Parker) Stop() { p.stop() }

// Close is Stop, and has the parker take no more wakes from the router.
func (p *Parker) Close() {
	p.stop()
	p.router.remove(p)
}

// Context returns a context that ends when the parker is stopped, or the session is closed.
func (p *Parker) Context() context.Context { return p.life }

// Namespace returns the namespace under which jobs are parked from now on.
func (p *Parker) Namespace() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.namespace
}

// SetNamespace changes that namespace. The parker goes on serving the earlier ones.
func (p *Parker) SetNamespace(namespace string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.namespace = namespace
	p.serve(namespace)
}

// Adopt returns the namespace for a job that says it was parked under the given one. That is
// the same, so that the job finds its place, unless it is empty or one too many.
func (p *Parker) Adopt(namespace string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if namespace == "" || len(p.served) >= maxNamespaces && !slices.Contains(p.served, namespace) {
		return p.namespace
	}
	p.serve(namespace)
	return namespace
}

// serve needs p.mu.
func (p *Parker) serve(namespace string) {
	if !slices.Contains(p.served, namespace) {
		p.served = append(p.served, namespace)
		p.session.Store().Listen(url.QueryEscape(namespace))
	}
}

// Serves reports whether the parker wakes the jobs of a namespace.
func (p *Parker) Serves(namespace string) bool { return slices.Contains(p.namespaces(), namespace) }

func (p *Parker) namespaces() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.served
}

// Pacer returns the pacer for a delivery to workers. For nil, it is that of the latest delivery.
func (p *Parker) Pacer(workers *jobdriver.Workers) pacing.Pacer {
	counts := p.workers.Load()
	if workers != nil && !p.settings.FixedSlots {
		counts = p.router.countsOf(workers)
		p.workers.Store(counts)
	}
	return pacing.Pacer{Workers: counts, Server: workers, Lead: p.settings.Lead}
}

// Wake has a job woken, in the background and after those that came before it.
func (p *Parker) Wake(place jobdriver.ParkedJob) {
	p.wakes.push(pendingWake{place: place, first: time.Now()})
}

// Forget drops a job's place if that still has its marker, and then its places in its
// other locks.
func (p *Parker) Forget(place jobdriver.ParkedJob) {
	place.Namespace = cmp.Or(place.Namespace, p.Namespace())
	op := store.Drop{Lock: place.Lock, Job: Key(place.Job), Marker: place.Marker}
	p.session.Persist(op, p.session.Liveness(), func(result store.Result, _ error) {
		for _, dropped := range result.Entries {
			others, _ := OtherLocks(dropped.About)
			for _, lock := range others {
				p.session.Send(store.Drop{Lock: lock, Job: op.Job, Marker: op.Marker})
			}
		}
	})
}

// Grace returns how long a free lock waits for a parked job.
func (p *Parker) Grace() time.Duration { return p.settings.Grace }
