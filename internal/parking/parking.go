// Package parking lets a job keep its place in a lock's line without keeping a
// worker. A job whose turn is not near is parked: it leaves a place that needs no
// renewals, and goes back to its job system. Shortly before its turn it is woken.
//
// A [Parker] serves one installation of a job system. A [JobWait] takes one
// delivery to its lock, and plugs into the plain wait as its [session.Exit]. A
// [Router] brings each wake to a parker that can carry it out.
package parking

import (
	"context"
	"net/url"
	"strings"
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

// Parker parks and wakes the jobs of one namespace.
type Parker struct {
	session   *session.Session
	router    *Router
	namespace string
	settings  Settings
	system    JobSystem
	slots     Slots
	wakes     wakeQueue
	touched   touched
}

// NewParker returns a parker, which tends its namespace's locks until the session
// is closed.
func (r *Router) NewParker(namespace string, system JobSystem, settings Settings) *Parker {
	p := &Parker{session: r.session, router: r, namespace: namespace, settings: settings, system: system, slots: Slots{total: settings.Slots}}
	p.wakes = wakeQueue{parker: p, reporter: r.reporter, complaints: rate.Sometimes{Interval: time.Minute}}
	r.add(p)
	r.session.Store().Listen(url.QueryEscape(namespace))
	r.session.Tasks().Go(p.tend)
	return p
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
	place.Job.Namespace = p.namespace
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
