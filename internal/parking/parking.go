// Package parking lets a job keep its place in a lock's line without keeping a
// worker. A job whose turn is not near is parked: it leaves a place that needs no
// renewals, and goes back to its job system. Shortly before its turn it is woken.
//
// A [Parker] serves one installation of a job system. A [JobWait] takes one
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
	"time"

	"golang.org/x/time/rate"

	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Job identifies a job across all its deliveries.
type Job struct{ Namespace, Queue, ID string }

// Key returns the job as the store knows it.
func (j Job) Key() string {
	return url.QueryEscape(j.Namespace) + "/" + url.QueryEscape(j.Queue) + "/" + url.QueryEscape(j.ID)
}

// ParseKey undoes [Job.Key]. A part that it cannot read is empty.
func ParseKey(key string) (j Job) {
	namespace, rest, _ := strings.Cut(key, "/")
	queue, id, _ := strings.Cut(rest, "/")
	j.Namespace, _ = url.QueryUnescape(namespace)
	j.Queue, _ = url.QueryUnescape(queue)
	j.ID, _ = url.QueryUnescape(id)
	return j
}

// Place is a job's place in a lock's line. Package core documents its fields, as
// those of a ParkedJob.
type Place struct {
	Job          Job
	Marker, Lock string
	Since        time.Time
	Bulk         bool
}

// WakeResult says what became of a wake.
type WakeResult int

// The results of a wake, which package core documents.
const (
	WakeDone WakeResult = iota
	WakeLater
	WakeGone
)

// JobSystem is what parking needs of the system that keeps the jobs.
type JobSystem interface {
	// Wake has the jobs delivered again, and returns one result for each.
	Wake(ctx context.Context, jobs []Place) ([]WakeResult, error)
	// WillRun reports whether the job system still means to run a job.
	WillRun(ctx context.Context, job Place) bool
}

// Settings is the timing of parking. The options of package core document it.
type Settings struct {
	Lead, Grace, Backstop time.Duration
	Slots                 int
}

// maxNamespaces bounds the namespaces that one parker serves. Jobs name theirs, and others can
// write to a job's record.
const maxNamespaces = 8

// Parker parks and wakes the jobs of one installation. That has one namespace at a time, but
// its jobs may still be parked under earlier ones.
type Parker struct {
	session  *session.Session
	router   *Router
	settings Settings
	system   JobSystem
	slots    Slots
	wakes    wakeQueue
	touched  touched
	life     context.Context
	stop     context.CancelFunc

	mu        sync.Mutex
	namespace string
	served    []string // only ever appended to
}

// NewParker returns a parker, which tends its namespace's locks until it or the session
// is closed.
func (r *Router) NewParker(namespace string, system JobSystem, settings Settings) *Parker {
	p := &Parker{session: r.session, router: r, settings: settings, system: system, slots: Slots{total: settings.Slots}}
	p.wakes = wakeQueue{parker: p, reporter: r.reporter, complaints: rate.Sometimes{Interval: time.Minute}}
	p.life, p.stop = context.WithCancel(r.session.Context())
	p.SetNamespace(namespace)
	r.add(p)
	r.session.Tasks().Go(p.tend)
	return p
}

// Stop ends the parker's tending. It still takes wakes.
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

// SetSlots changes how many jobs may wait in their workers.
func (p *Parker) SetSlots(n int) { p.slots.resize(n) }

// Slots returns the parker's wait slots.
func (p *Parker) Slots() *Slots { return &p.slots }

// Wake has a job woken, in the background and after those that came before it.
func (p *Parker) Wake(place Place) { p.wakes.push(pendingWake{place: place, first: time.Now()}) }

// Forget drops a job's place if that still has its marker, and then its places in its
// other locks.
func (p *Parker) Forget(place Place) {
	place.Job.Namespace = cmp.Or(place.Job.Namespace, p.Namespace())
	op := store.Drop{Lock: place.Lock, Job: place.Job.Key(), Marker: place.Marker}
	p.session.Persist(op, p.session.Liveness(), func(result store.Result, _ error) {
		for _, dropped := range result.Entries {
			others, _ := OtherLocks(dropped.About)
			for _, lock := range others {
				p.session.Send(store.Drop{Lock: lock, Job: op.Job, Marker: op.Marker})
			}
		}
	})
}
