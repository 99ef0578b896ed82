package simulation

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
)

const (
	retryDelay = time.Second
	// systemRescue is how long the job system takes to notice a dead worker by itself.
	systemRescue = 20 * time.Second
)

// job is a task in the job system.
type job struct {
	task
	state jobdriver.State
	// place is that of a job that was put back, until its next outcome. It sleeps unless it is ready.
	place  *jobdriver.PutBack
	sleeps bool
	// These are for a ready job: it was woken for its turn, or another was woken ahead of it.
	hasTurn, passed bool
	at              time.Time // before which it does not run, after its delay or a failure
	due             time.Time
	failures        int
	// version changes with each change of state, which voids the timers and outcomes from before.
	version int
	owner   *process // while it runs

	orderedFields
	history
}

func (j *job) isFinished() bool { return j.state == jobdriver.Gone || j.state == jobdriver.Failed }

// system is a job system. Its methods that do not lock mu need it.
type system struct {
	mu        sync.Mutex
	jobs      []*job // in the order of their enqueuing
	byID      map[string]*job
	ready     []*job
	woken     int // how many at the front of ready are there for their turns
	paused    string
	sequences map[string][]*job
	changed   chan struct{} // closed when a job may have become available
}

func newSystem() *system {
	return &system{byID: map[string]*job{}, sequences: map[string][]*job{}, changed: make(chan struct{})}
}

func (s *system) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *system) enqueue(t task) {
	j := &job{task: t, due: time.Now().Add(t.delay), history: history{enqueuedAt: time.Now()}}
	s.jobs, s.byID[t.id] = append(s.jobs, j), j
	if t.lock.policy.IsOrdered() {
		s.sequences[t.lock.name] = append(s.sequences[t.lock.name], j)
	}
	s.schedule(j, t.delay)
}

// set takes a job out of whatever it was doing.
func (s *system) set(j *job, state jobdriver.State) {
	if i := slices.Index(s.ready, j); i >= 0 {
		if s.ready = slices.Delete(s.ready, i, i+1); i < s.woken {
			s.woken--
		}
	}
	j.state, j.sleeps, j.owner, j.hasTurn, j.passed = state, false, nil, false, false
	j.version++
}

// later calls f after d, unless the job has changed its state by then.
func (s *system) later(j *job, d time.Duration, f func()) {
	version := j.version
	time.AfterFunc(d, func() {
		s.locked(func() {
			if j.version == version {
				f()
			}
		})
	})
}

func (s *system) schedule(j *job, delay time.Duration) {
	if delay <= 0 {
		s.makeReady(j, len(s.ready))
		return
	}
	s.set(j, jobdriver.Scheduled)
	j.at = time.Now().Add(delay)
	s.later(j, delay, func() { s.makeReady(j, len(s.ready)) })
}

func (s *system) makeReady(j *job, position int) {
	s.set(j, jobdriver.Ready)
	j.at = time.Time{}
	s.ready = slices.Insert(s.ready, min(position, len(s.ready)), j)
	s.announce()
}

func (s *system) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// fetch waits for a job, and returns nil once the process is dead.
func (s *system) fetch(p *process) (j *job, d jobdriver.Delivery, version int) {
	for p.life.Err() == nil {
		var changed chan struct{}
		s.locked(func() {
			changed = s.changed
			i := slices.IndexFunc(s.ready, func(j *job) bool { return j.queue != s.paused })
			if i >= 0 && p.life.Err() == nil {
				j = s.ready[i]
				s.set(j, jobdriver.Running)
				j.owner, j.begun, d, version = p, false, j.delivery(), j.version
			}
		})
		if j != nil {
			break
		}
		select {
		case <-changed:
		case <-p.life.Done():
		}
	}
	return j, d, version
}

func (j *job) delivery() jobdriver.Delivery {
	d := jobdriver.Delivery{
		Job: jobdriver.Job{Queue: j.queue, ID: j.id}, Type: j.lock.name, Policy: j.lock.policy,
		LastAttempt: j.failures+1 >= j.attempts, Failures: j.failures,
	}
	if j.place != nil {
		d.Namespace = j.place.Namespace
	}
	return d
}

func (s *system) putBack(j *job, place *jobdriver.PutBack) {
	state := jobdriver.Ready // to a sequence, a parked job only waits for its lock
	if place.Marker == jobdriver.OrderMarker {
		state = jobdriver.Deferred
	}
	s.set(j, state)
	j.place, j.sleeps = place, true
	s.later(j, place.Delay, func() { s.makeReady(j, len(s.ready)) })
}

func (s *system) complete(j *job) {
	s.set(j, jobdriver.Gone)
	j.place = nil
}

// fail spends an attempt.
func (s *system) fail(j *job, rescued bool, delay time.Duration) {
	j.place, j.rescued = nil, rescued
	if j.failures++; j.failures >= j.attempts {
		s.set(j, jobdriver.Failed)
	} else {
		s.schedule(j, delay)
	}
}

// abandon is for a process that has been killed.
func (s *system) abandon(p *process) {
	for _, j := range s.jobs {
		if j.owner == p {
			j.kills++
			s.later(j, systemRescue, func() { s.fail(j, true, 0) })
		}
	}
}

// Wake implements [jobdriver.Waker]. It may lose a wake, and say that it was done.
func (c connection) Wake(ctx context.Context, jobs []jobdriver.ParkedJob) ([]jobdriver.WakeResult, error) {
	results := make([]jobdriver.WakeResult, len(jobs))
	return results, c.call(ctx, func() {
		for i, parked := range jobs {
			switch j := c.byID[parked.ID]; {
			case j.state == jobdriver.Running:
				results[i] = jobdriver.WakeLater
			case j.isFinished(), j.state == jobdriver.Scheduled:
				results[i] = jobdriver.WakeGone
			case !j.sleeps && parked.Marker != jobdriver.OrderMarker && (j.place == nil || j.place.Marker != parked.Marker):
				results[i] = jobdriver.WakeLater
			case !j.sleeps, j.place.Marker != parked.Marker, c.dice.percent(c.lostWakes):
			case parked.Bulk:
				c.makeReady(j, c.woken)
			default:
				c.interleave()
				c.makeReady(j, c.woken)
				j.hasTurn = true
				c.woken++
			}
		}
	})
}

// WillRun implements [jobdriver.Checker].
func (c connection) WillRun(ctx context.Context, parked jobdriver.ParkedJob) (runs bool, _ error) {
	err := c.call(ctx, func() { runs = !c.byID[parked.ID].isFinished() })
	return runs, err
}
