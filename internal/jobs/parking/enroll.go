package parking

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/queue"
)

// Jobs are enrolled in their locks first, and only then taken out of their queue. So a job that is
// delivered meanwhile finds its place, and none that comes later gets ahead. A crash between the two
// leaves jobs that are delivered as usual, unless a later page takes their places over.

// briefKeep is how long a rank is kept for a job that a worker has, and that may be about to ask for its
// lock. Such a place holds nobody up, since the job is more often running or finished.
const briefKeep = 2 * time.Second

// Line is what a delivery has learnt of a lock on which it was parked.
type Line struct {
	// Length counts the jobs that wait.
	Length int
	// Pace is the time between two turns, and Barred how long a pause lets none be taken.
	Pace, Barred time.Duration
	// Waited is for how long that delivery's job has been in line.
	Waited time.Duration
}

// Queued is a job that is not being delivered to this process.
type Queued struct {
	jobdriver.Delivery
	Running bool
	// Unsure is as in [jobdriver.QueuedJob].
	Unsure bool
	Marker string // of the place that it has, if any
	// Name is that of its main lock, and Waits are those for all its locks, in name order.
	Name  string
	Waits []session.Wait
}

// Enrollment parks a page of jobs without deliveries.
type Enrollment struct {
	parker *Parker
	marker string
	// abandonedBefore: a place that is older, and whose job was in the queue without its marker, is
	// from a process that has stopped between the two writes.
	abandonedBefore store.Time
	byLock          map[string][]entry
	timed           []timedJob
	// PutBacks has one for each job that is to be taken out of its queue.
	PutBacks []*jobdriver.PutBack
}

// entry is one job's place in one lock.
type entry struct {
	store.Enrollment
	index     int // in the page
	namespace string
}

// timedJob has a limit on its wait, and a place that says how much of that is used up.
type timedJob struct {
	Queued
	index   int
	awaited session.Wait
	line    Line
	place   session.Answer
}

// NewEnrollment returns one for a page of n jobs, which was read after the store's time readAfter.
func (p *Parker) NewEnrollment(n int, readAfter store.Time) *Enrollment {
	const skew = 500 * time.Millisecond // between the nodes of a cluster
	return &Enrollment{
		parker: p, marker: p.session.NewID(), abandonedBefore: readAfter.Add(-skew),
		byLock: map[string][]entry{}, PutBacks: make([]*jobdriver.PutBack, n),
	}
}

// Add has the job with an index parked on the lock of one of its waits, at the back of line.
func (e *Enrollment) Add(ctx context.Context, index int, job Queued, awaited session.Wait, line Line) {
	if job.Running || job.Marker == "" || awaited.Limit == session.Forever {
		awaited.Limit = max(awaited.Limit, minExtension)
		e.add(index, job, awaited, line)
		return
	}
	place := e.parker.session.Start(ctx, store.LookUp{Lock: awaited.Lock, ID: queue.PlaceID(Key(job.Job))})
	e.timed = append(e.timed, timedJob{job, index, awaited, line, place})
}

// addTimed leaves a job to its delivery if its wait has run out, or its place is gone.
// The others keep their ranks, so it does not matter that they are added last.
func (e *Enrollment) addTimed(ctx context.Context) (first error) {
	type extended struct {
		lock  string
		limit time.Duration
	}
	extensions := map[extended]time.Duration{}
	for _, job := range e.timed {
		result, err := e.parker.session.Await(ctx, job.place)
		if first = cmp.Or(first, err); err != nil || len(result.Entries) == 0 {
			continue
		}
		lock, limit := job.awaited.Lock, job.awaited.Limit
		if job.awaited.Limit -= result.Now.Sub(result.Entries[0].Since); job.awaited.Limit <= 0 {
			key := extended{lock, limit}
			if _, known := extensions[key]; !known {
				extensions[key] = e.parker.extension(ctx, lock, limit)
			}
			job.awaited.Limit = extensions[key]
		}
		if job.awaited.Limit > 0 {
			e.add(job.index, job.Queued, job.awaited, job.line)
		}
	}
	return first
}

func (e *Enrollment) add(index int, job Queued, awaited session.Wait, line Line) {
	expected := line.Barred + multiply(line.Pace, line.Length+1)
	delay := e.parker.fallback(expected, line.Waited, awaited.Limit)
	if !job.Running {
		e.PutBacks[index] = &jobdriver.PutBack{Lock: awaited.Lock, Marker: e.marker, Namespace: job.Namespace, Delay: delay}
	}
	for _, l := range locksOf(Key(job.Job), job.Waits) {
		place := store.Enrollment{
			Terms: e.parker.termsOfPlace(l, awaited.Lock), Marker: e.marker, Replaces: job.Marker, ReplacesBefore: e.abandonedBefore,
			Keep: delay + placeSlack, AtTurn: job.LastAttempt, Elsewhere: l.name != awaited.Lock,
		}
		if job.Running {
			place.Replaces, place.ReplacesBefore, place.Keep, place.Elsewhere = "", 0, briefKeep, true
		}
		// In a line with a limit, a place that may be of no use would turn a real job away.
		if !job.Running || place.Room == 0 {
			e.byLock[l.name] = append(e.byLock[l.name], entry{place, index, job.Namespace})
		}
	}
}

// Commit gives the jobs their places. One that gets none loses its put-back, unless the line is full.
// The error is the store's first, and the other jobs' put-backs still stand.
func (e *Enrollment) Commit(ctx context.Context) error {
	unread := e.addTimed(ctx)
	keep := map[indexed]time.Duration{}
	err := e.apply(ctx, e.byLock, func(lock string, job entry, outcome store.Enrolled) {
		switch key := (indexed{job.namespace, lock}); {
		case job.Elsewhere:
		case outcome == store.Placed:
			keep[key] = max(keep[key], job.Keep)
		case outcome == store.NoRoom: // as its delivery would be told
			back := putBack(e.marker, &session.BusyError{Full: true})
			back.Lock, back.Namespace = lock, job.namespace
			e.PutBacks[job.index] = back
		default:
			e.PutBacks[job.index] = nil
		}
	})
	for lock, longest := range keep {
		e.parker.enlist(ctx, lock, longest, 0)
	}
	return cmp.Or(unread, err)
}

// Correct takes which jobs were put back. Those that are not parked may be running or finished, so their places
// become brief ones.
func (e *Enrollment) Correct(ctx context.Context, putBack []bool) {
	brief, marker := map[string][]entry{}, e.parker.session.NewID()
	for lock, jobs := range e.byLock {
		for _, job := range jobs {
			parked := putBack[job.index] && e.PutBacks[job.index].Cause == nil
			if job.Keep != briefKeep && !parked && job.Marker == e.marker {
				job.Marker, job.Replaces, job.Keep, job.Elsewhere = marker, e.marker, briefKeep, true
				brief[lock] = append(brief[lock], job)
			}
		}
	}
	_ = e.apply(ctx, brief, func(string, entry, store.Enrolled) {}) // a place that stays is passed after its grace
}

// apply enrolls the jobs, and reports on each. Operations can pass each other, so a lock gets its next
// only after the last has been answered. After a failure it gets none.
func (e *Enrollment) apply(ctx context.Context, byLock map[string][]entry, report func(lock string, job entry, outcome store.Enrolled)) (first error) {
	type call struct {
		lock   string
		jobs   []entry
		answer session.Answer
	}
	s := e.parker.session
	start := func(lock string, jobs []entry) call {
		op := store.Enroll{Lock: lock, Grace: e.parker.settings.Grace}
		for _, job := range jobs[:min(len(jobs), store.Batch)] {
			op.Jobs = append(op.Jobs, job.Enrollment)
			if job.Keep == briefKeep { // only an operation removes a place that has expired
				e.parker.touched.add(indexed{job.namespace, lock}, maxRest)
			}
		}
		return call{lock, jobs, s.Start(ctx, op)}
	}
	var calls []call
	for lock, jobs := range byLock {
		calls = append(calls, start(lock, jobs))
	}
	for len(calls) > 0 {
		c := calls[0]
		calls = slices.Delete(calls, 0, 1)
		result, err := s.Await(ctx, c.answer)
		answered := len(result.Enrolled)
		if err != nil {
			answered, first = len(c.jobs), cmp.Or(first, err)
		}
		for i := range answered {
			var outcome store.Enrolled // unknown after a failure
			if err == nil {
				if outcome = result.Enrolled[i]; outcome != store.Placed {
					c.jobs[i].Marker = "" // it has nothing to correct
				}
			}
			report(c.lock, c.jobs[i], outcome)
		}
		if rest := c.jobs[answered:]; len(rest) > 0 {
			calls = append(calls, start(c.lock, rest))
		}
	}
	return first
}
