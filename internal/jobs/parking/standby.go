package parking

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// A job with several locks takes them in name order, and can wait for only one at a time.
// When it is parked on that one, it stands by in the others: it holds none, but keeps a
// place in each that holds nobody up.
//
// That alone could starve it, since each of two locks may be taken whenever the other is
// free. So a job that has missed a turn, and is again first in the line that it parks in,
// claims the locks with earlier names: they are granted to nobody behind it. Claims follow
// the name order, and so cannot deadlock. They last for a grace, and then the job is woken
// to renew them, which shows whether it still exists.

// The fields of a request's About, a URL query, that name its job's other locks, and the
// one that the job waits for.
const otherField, awaitedField = "a", "w"

// OtherLocks returns those of the job that made a request, and which of them it waits for.
func OtherLocks(about string) (others []string, awaited string) {
	fields, _ := url.ParseQuery(about) // it returns the fields that it can read
	return fields[otherField], fields.Get(awaitedField)
}

// jobLock is one of a job's locks.
type jobLock struct {
	name  string
	terms store.Terms
	// request is nil until the lock is granted.
	request *session.Request
}

func (l jobLock) isRated() bool { return l.terms.Rate.Interval != 0 }

// capacity is how many such jobs can hold the lock together, or 1 if there is no limit.
func (l jobLock) capacity() int { return max(l.terms.Limit/l.terms.Weight, 1) }

// Begin announces the waits that follow, in their order.
func (j *JobWait) Begin(waits []session.Wait) {
	j.locks, j.next, j.missed = locksOf(j.key, waits), 0, false
}

// locksOf returns the locks of the job with a key.
func locksOf(key string, waits []session.Wait) []jobLock {
	locks := make([]jobLock, len(waits))
	for i, wait := range waits {
		terms := wait.Terms
		terms.Job = key
		for _, other := range waits {
			if other.Lock != wait.Lock {
				terms.About += "&" + otherField + "=" + url.QueryEscape(other.Lock)
			}
		}
		locks[i] = jobLock{name: wait.Lock, terms: terms}
	}
	return locks
}

// termsOfPlace returns those of a job's place in l, while it waits for the lock awaited.
func (p *Parker) termsOfPlace(l jobLock, awaited string) store.Terms {
	terms := l.terms
	terms.Client = p.session.Client()
	if l.name != awaited {
		terms.About += "&" + awaitedField + "=" + url.QueryEscape(awaited)
	}
	return terms
}

// standByOp returns the operation with which the job keeps its rank in l while it waits
// for the lock awaited.
func (j *JobWait) standByOp(l jobLock, awaited, marker string, keep time.Duration) store.StandBy {
	op := store.StandBy{
		Lock: l.name, Terms: j.parker.termsOfPlace(l, awaited), Marker: marker,
		Keep: keep, Grace: j.parker.settings.Grace, Elsewhere: l.name != awaited, Missed: j.missed,
	}
	if l.request != nil {
		op.ID = l.request.ID()
	}
	if l.request != nil && l.terms.Shuffle == 0 { // one at random may have gone to another
		op.Place = l.request.Arrival().Place
	}
	return op
}

// standBy applies the operations, and has the locks in which they park the job checked.
// After a failure the job has lost no more than a rank.
func (j *JobWait) standBy(ctx context.Context, ops []store.StandBy) (err error) {
	s, answers := j.parker.session, make([]session.Answer, len(ops))
	for i, op := range ops {
		answers[i] = s.Start(ctx, op)
	}
	for i, op := range ops {
		_, failure := s.Await(ctx, answers[i])
		if err = cmp.Or(err, failure); !op.Elsewhere {
			j.parker.enlist(ctx, indexed{j.delivery.Namespace, op.Lock}, op.Keep, 0)
		}
	}
	return err
}

// standByLater is for a job that is about to wait in its worker. A later lock may be
// reserved for it, which the holder of this one may be waiting for.
func (j *JobWait) standByLater(ctx context.Context, r *session.Request) error {
	var ops []store.StandBy
	for _, l := range j.locks[j.next+1:] {
		ops = append(ops, j.standByOp(l, r.Lock(), r.ID(), placeSlack))
	}
	return j.standBy(ctx, ops)
}

// standByOthers is for a job that park has just parked.
func (j *JobWait) standByOthers(ctx context.Context, park store.Park, p session.Progress) {
	var ops []store.StandBy
	for i, l := range j.locks {
		if i == j.next {
			continue
		}
		op := j.standByOp(l, park.Lock, park.ID, park.Keep)
		if i < j.next && j.claims(ctx, l, p) {
			op.Elsewhere, op.Claim = false, park.Grace
		}
		ops = append(ops, op)
	}
	_ = j.standBy(ctx, ops)
}

// claims reports whether the job claims l, which it holds, while it is parked on a later
// lock. A claim on a lock that many share stops them all. So that one lasts only while the
// later lock's holder is young beside the job's own wait, which in the end any holder is.
func (j *JobWait) claims(ctx context.Context, l jobLock, p session.Progress) bool {
	if !j.missed || p.Status.Ahead > 0 || p.Status.Paused {
		return false
	}
	if l.terms.Weight == l.terms.Limit {
		return true
	}
	most := max(j.parker.settings.Grace, p.Waited/10)
	later, err := j.parker.session.Call(ctx, store.Inspect{Lock: j.locks[j.next].name, Count: 1})
	return err == nil && p.Status.UntilTurn() <= most && (len(later.Entries) == 0 || later.Now.Sub(later.Entries[0].Grant.At) <= most)
}

// Abandon drops the places that the job has in the locks which it has not reached. It
// tries once, since a later try could meet those of the job's next delivery.
func (j *JobWait) Abandon() {
	for _, l := range j.locks[min(j.next+1, len(j.locks)):] {
		j.parker.session.Persist(store.Drop{Lock: l.name, Job: j.key}, 0, nil)
	}
}

// Has reports whether lock is one of the job's.
func (j *JobWait) Has(lock string) bool {
	return slices.ContainsFunc(j.locks, func(l jobLock) bool { return l.name == lock })
}

// Pause pauses one of the locks that the job still holds, and parks the job at its old
// place in that one's line. If the store fails, the job alone stays away for d.
func (j *JobWait) Pause(ctx context.Context, lock string, d time.Duration) *jobdriver.PutBack {
	s := j.parker.session
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), wakeTimeout) // the lease may have ended
	defer cancel()
	back := &jobdriver.PutBack{Lock: lock, Marker: s.NewID(), Delay: spread(d+j.parker.settings.FallbackDelay, 0.1)}
	_, err := s.Call(ctx, store.Pause{Lock: lock, For: d, AtLeast: true})
	if err == nil {
		ops := make([]store.StandBy, len(j.locks))
		for i, l := range j.locks {
			ops[i] = j.standByOp(l, lock, back.Marker, back.Delay+placeSlack)
		}
		err = j.standBy(ctx, ops)
	}
	if err != nil {
		back.Delay, back.Cause = d, errors.Join(errNotPaused, err)
	}
	return back
}

var errNotPaused = errors.New("qlock: could not pause the lock and keep the job's place")
