package ordering

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
)

// A job system stores the outcome of a delivery some time after the middleware has
// returned. Only then is it known whether a failure was the job's last, and only then
// can a job that was deferred be woken. So the process watches the sequence until
// the job no longer shows as running.

// watchTimeout is how long a job is watched. After that, the background checks take over.
const watchTimeout = 5 * time.Second

var watchBackoff = background.Backoff{Min: 5 * time.Millisecond, Max: 500 * time.Millisecond, Growth: 0.5}

// watches has, for each name, the deliveries that are watched.
type watches struct {
	mu     sync.Mutex
	byName map[string]map[jobdriver.Job]watched
}

type watched struct {
	job   Job
	since time.Time
}

// add reports whether the name was not watched before.
func (w *watches) add(id jobdriver.Job, job Job) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byName == nil {
		w.byName = map[string]map[jobdriver.Job]watched{}
	}
	isNew := w.byName[job.Lock] == nil
	if isNew {
		w.byName[job.Lock] = map[jobdriver.Job]watched{}
	}
	w.byName[job.Lock][id] = watched{job, time.Now()}
	return isNew
}

// drop ends the watches for which over is true, and reports whether the name has more.
func (w *watches) drop(name string, over func(jobdriver.Job, watched) bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.byName[name], over)
	if len(w.byName[name]) == 0 {
		delete(w.byName, name)
	}
	return w.byName[name] != nil
}

func (o *Orderer) watch(job Job) {
	if o.life().Err() != nil {
		o.checkSoon(job.Lock)
	} else if o.watches.add(o.identify(job), job) {
		o.lookLater(job.Lock, time.Now())
	}
}

func (o *Orderer) lookLater(name string, start time.Time) {
	o.session.Tasks().After(watchBackoff.Pause(start), func() {
		if o.look(name) {
			o.lookLater(name, start)
		}
	})
}

// look advances a watched sequence, and reports whether it is still to be watched.
func (o *Orderer) look(name string) (more bool) {
	asked := time.Now()
	var front []Job
	err := o.step(o.life(), func(ctx context.Context) (err error) {
		front, err = o.advance(ctx, name)
		return err
	})
	more = o.watches.drop(name, func(_ jobdriver.Job, w watched) bool {
		i := slices.IndexFunc(front, isDelivered(w.job))
		stored := i >= 0 && front[i].State != jobdriver.Running || i < 0 && len(front) < frontSize
		return err == nil && stored && w.since.Before(asked) || time.Since(w.since) > watchTimeout
	})
	if !more && len(front) > 1 && front[0].State == jobdriver.Scheduled {
		o.sweepSleeping(o.life(), front)
		o.publishLater(name)
	}
	return more
}
