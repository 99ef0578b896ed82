package ordering

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// A job that its system shows as running, and that has had no live request in its lock for a
// liveness timeout, has lost its worker. The job system would notice only after a minute or an
// hour, and the job's name would stand still until then. So the job is rescued: its attempt is
// failed, and it is due again at once.
//
// Each second one process looks for running jobs with no live request. It puts each such suspect
// into the index, due when its time is up. So the suspicion outlives that process, which a job
// that crashes its workers may well kill next.
//
// A handler can run without a lease: past its TTL, after a loss, or by FailOpen. No lock would keep
// a second delivery from running beside it, so its worker shows in the job system that it lives.
// Any other rescue that proves wrong does no harm, since the second delivery waits behind the
// first, and then finds its success (outcome.go).

const (
	// suspectPrefix starts a suspect's entry in the index. Then come its fingerprint, and the id of
	// whoever else held its lock. That may be code further out in the job's own worker, whose lock
	// the job has re-entered.
	suspectPrefix = "\x00suspect "
	// rescueDelay lets the job system store the outcome of a suspect that has just ended after all.
	rescueDelay = 500 * time.Millisecond
	// freshFor is how long after its last renewal a waiter surely lives. It waits no longer in its worker.
	freshFor = time.Second
	// maxHolders bounds the holders that are read of a lock. An ordered job holds its lock alone,
	// apart from the shares that evicted holders keep.
	maxHolders = 8
)

// fingerprint stands for one delivery of a job, for as long as its job system hears nothing of it.
func fingerprint(job Job) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", job.Queue, job.ID, job.Heartbeat))
	return hex.EncodeToString(digest[:12])
}

// touchEvery is how often the worker of a job with no lease changes the job's heartbeat.
func (o *Orderer) touchEvery() time.Duration { return o.session.Liveness() / 5 }

// touchWithout has the job's heartbeat changed from the time at which leased ends.
func (t *turn) touchWithout(leased context.Context) {
	t.stopTouching() // a pinned job that has paused starts again
	o, job := t.orderer, t.front[0]
	// This outlasts Close, as the handler may.
	ctx, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(leased, func() {
		// Mostly the lease ends because the handler has returned, and the first pause spares a write.
		for pause := minPoll; background.Sleep(ctx, pause); pause = o.touchEvery() {
			_ = o.step(ctx, func(ctx context.Context) error { return o.sequencer.Touch(ctx, job) })
		}
	})
	t.stopTouching = func() {
		stop()
		cancel()
	}
}

// rescuer belongs to the goroutine of [Orderer.recoverCrashes].
type rescuer struct {
	orderer *Orderer
	// troubleEnd is the last time at which the locks' store failed, or granted nothing after a
	// loss of data. No job can have a live request then.
	troubleEnd time.Time
}

// sighting is what a lock shows of a running job.
type sighting struct {
	live bool
	// expires is set if the job has a request that is no longer renewed.
	expires time.Time
	// holder is the id of another live holder, if there is one.
	holder string
}

func (r *rescuer) noteStore(result store.Result, err error) {
	if err != nil || result.QuarantineEnd > result.Now {
		r.troubleEnd = time.Now()
	}
}

// findSuspects looks at every running job.
func (r *rescuer) findSuspects(ctx context.Context) error {
	o := r.orderer
	jobs, err := o.sequencer.Running(ctx)
	if err != nil {
		return err
	}
	var unseen []Job
	var entries []string
	for i, seen := range r.sight(ctx, jobs) {
		switch job, entry := jobs[i], suspectPrefix+fingerprint(jobs[i])+" "; {
		case seen.live:
		case seen.expires.IsZero():
			unseen, entries = append(unseen, job), append(entries, entry+seen.holder)
		default:
			// A worker that is only cut off from the store gets the time to touch its job.
			o.enlist(entry, max(time.Until(seen.expires), o.touchEvery()*5/4))
			o.publishLater(job.Lock) // so that an operator sees which job it is
		}
	}
	if len(unseen) == 0 {
		return nil
	}
	// A job that has left no trace, and whose name this middleware's key function does not give,
	// may have its lock in another store, or need none.
	names, err := o.sequencer.Keys(ctx, unseen)
	foreign := false
	for i, name := range names {
		if name == unseen[i].Lock {
			o.enlist(entries[i], o.session.Liveness())
		} else {
			foreign = true
		}
	}
	if foreign {
		o.enlist(searchEntry, 0) // another middleware may know them
	}
	return err
}

// judge rescues the suspects whose entries have come due, and returns those entries that are of no
// more use.
func (r *rescuer) judge(ctx context.Context, entries []string) (cleared []string, _ error) {
	o := r.orderer
	running, err := o.sequencer.Running(ctx)
	if err != nil {
		return nil, err
	}
	byFingerprint := make(map[string]Job, len(running))
	for _, job := range running {
		byFingerprint[fingerprint(job)] = job
	}
	for _, entry := range entries {
		digest, holder, _ := strings.Cut(strings.TrimPrefix(entry, suspectPrefix), " ")
		job, runs := byFingerprint[digest]
		if !runs {
			cleared = append(cleared, entry)
			continue
		}
		switch seen := r.sight(ctx, []Job{job}); {
		case len(seen) == 0:
			return cleared, nil
		case seen[0].live:
			cleared = append(cleared, entry)
		case time.Since(r.troubleEnd) < o.session.Liveness(), time.Now().Before(seen[0].expires):
		case holder == "" || holder != seen[0].holder:
			o.session.Tasks().After(rescueDelay, func() { o.rescue(job) })
		}
	}
	return cleared, nil
}

// sight reads the jobs' locks, in order, until the store fails.
func (r *rescuer) sight(ctx context.Context, jobs []Job) []sighting {
	s := r.orderer.session
	sightings := make([]sighting, 0, len(jobs))
	for batch := range slices.Chunk(jobs, store.Batch) {
		bounded, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		answers := make([]session.Answer, len(batch))
		for i, job := range batch { // all are sent before any is awaited, so that they share a call
			answers[i] = s.Start(bounded, store.Inspect{Lock: job.Lock, Count: maxHolders})
		}
		for i, job := range batch {
			result, err := s.Await(bounded, answers[i])
			seen := sightingIn(result, job)
			if err == nil && !seen.live && result.Census.Waiting > 0 {
				seen.live, err = r.waitsInLine(ctx, job)
			}
			if r.noteStore(result, err); err != nil {
				return sightings
			}
			sightings = append(sightings, seen)
		}
	}
	return sightings
}

func sightingIn(holders store.Result, job Job) (seen sighting) {
	for _, holder := range holders.Entries {
		switch own, live := isOf(&holder, job), !holder.IsZombie(holders.Now); {
		case own && live:
			seen.live = true
		case own:
			seen.expires = time.Now().Add(holder.Renewed.Add(holder.Liveness).Sub(holders.Now))
		case live:
			seen.holder = holder.ID
		}
	}
	return seen
}

// waitsInLine looks only at the front of the line, since a job that is further back is parked
// within moments. A dead worker's request counts as live only while it is fresh, so that the
// suspicion starts in time.
func (r *rescuer) waitsInLine(ctx context.Context, job Job) (bool, error) {
	line, err := r.orderer.call(ctx, store.Inspect{Lock: job.Lock, Line: true, Count: store.Batch})
	return slices.ContainsFunc(line.Entries, func(e store.Entry) bool {
		return e.State == store.Waiting && isOf(&e, job) && line.Now.Sub(e.Renewed) < freshFor
	}), err
}

// isOf leaves out the namespace, in which the processes may differ during a deploy.
func isOf(request *store.Entry, job Job) bool {
	owner := parking.ParseKey(request.Job)
	return owner.Queue == job.Queue && owner.ID == job.ID
}

func (o *Orderer) rescue(job Job) {
	_ = o.step(o.life(), func(ctx context.Context) error {
		rescued, err := o.sequencer.Rescue(ctx, job)
		if !rescued {
			return err
		}
		o.all.reporter.Rescued(job.Lock, o.identify(job))
		o.checkSoon(job.Lock)
		_, err = o.advance(ctx, job.Lock) // it may have had no attempt left
		return err
	})
}
