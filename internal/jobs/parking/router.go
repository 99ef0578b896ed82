package parking

import (
	"errors"
	"net/url"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/jobs/pacing"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Reporter hears what happens in the background. Its methods must not block.
type Reporter interface {
	// Woken is called when a wake is done, and with its first error. It may still succeed after that.
	Woken(jobdriver.ParkedJob, error)
	Misconfigured(msg string, fields ...zap.Field)
}

// Router brings wakes to parkers. The store hands a wake to whichever client frees
// the lock, which may know nothing of that job's system.
type Router struct {
	session  *session.Session
	reporter Reporter
	log      *zap.Logger
	alarms   alarms

	mu      sync.Mutex
	parkers []*Parker // replaced on each change, and so safe to read after mu is unlocked
	workers map[*jobdriver.Workers]*pacing.Workers
}

// NewRouter returns the router of a session.
func NewRouter(s *session.Session, reporter Reporter, log *zap.Logger) *Router {
	return &Router{session: s, reporter: reporter, log: log, workers: map[*jobdriver.Workers]*pacing.Workers{}}
}

// countsOf returns the counts of workers, which all the parkers that serve them share.
func (r *Router) countsOf(workers *jobdriver.Workers) *pacing.Workers {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.workers[workers] == nil {
		r.workers[workers] = pacing.NewWorkers(max(workers.Count, 0))
	}
	return r.workers[workers]
}

func (r *Router) add(p *Parker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.parkers = append(slices.Clip(r.parkers), p)
}

func (r *Router) remove(p *Parker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.parkers = slices.DeleteFunc(slices.Clone(r.parkers), func(other *Parker) bool { return other == p })
}

// parkerOf returns the first parker that serves the job with a key, or nil.
func (r *Router) parkerOf(job string) *Parker {
	namespace := ParseKey(job).Namespace
	r.mu.Lock()
	parkers := r.parkers
	r.mu.Unlock()
	for _, p := range parkers {
		if p.Serves(namespace) {
			return p
		}
	}
	return nil
}

func placeOf(lock string, wake store.Wake) jobdriver.ParkedJob {
	return jobdriver.ParkedJob{Job: ParseKey(wake.Job), Marker: wake.Marker, Lock: lock, Since: wake.Since.Wall(), Bulk: wake.Bulk}
}

// Wake has a job woken, by this client if it can, and else by one that can.
func (r *Router) Wake(lock string, wake store.Wake) {
	if r.session.Closed() || !r.WakeHere(lock, wake) {
		r.relay(store.Relay{Lock: lock, Namespace: url.QueryEscape(ParseKey(wake.Job).Namespace), Wake: wake}, time.Now())
	}
}

// WakeHere has a job woken if this client has a parker for it, and reports whether it has.
func (r *Router) WakeHere(lock string, wake store.Wake) bool {
	p := r.parkerOf(wake.Job)
	if p != nil {
		place := placeOf(lock, wake)
		p.touched.add(indexed{place.Namespace, lock}, maxRest) // it may be resting, and the job may stay away
		p.Wake(place)
	}
	return p != nil
}

var errNoParker = errors.New("qlock: no process that can wake the job is listening")

// relay tries again while nobody hears, since the listener may be reconnecting.
func (r *Router) relay(op store.Relay, start time.Time) {
	backoff := background.Backoff{Min: 50 * time.Millisecond, Max: wakeTimeout, Growth: 1}
	r.session.Persist(op, r.session.Liveness(), func(result store.Result, err error) {
		switch {
		case err != nil, result.Heard:
		case time.Since(start) <= wakeTimeout:
			r.session.Tasks().After(backoff.Pause(start), func() { r.relay(op, start) })
		default:
			r.reporter.Woken(placeOf(op.Lock, op.Wake), errNoParker)
		}
	})
}
