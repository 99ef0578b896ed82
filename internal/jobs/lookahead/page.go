package lookahead

import (
	"context"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/jobs/parking"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/slicex"
	"github.com/queuedlock/qlock/internal/store"
)

// backlogFactor is how many times as many jobs as can hold a lock together must want it before they are
// put back. Fewer are soon delivered, and may well find the lock free.
const backlogFactor = 4

// demand is what a page asks of one lock.
type demand struct {
	jobs, capacity int
	isMain         bool
	// first and last are the indexes of its jobs.
	first, last int
}

// isRun reports whether the jobs are most of those in their part of the page, and so will meet at their lock.
func (d demand) isRun() bool { return 2*d.jobs > d.last-d.first }

// choose returns the lines of the locks whose jobs are to be put back.
//
// Those are the busy ones, and the main locks that a run of jobs wants. On a slow queue they are all the main
// locks that many jobs want: a few tenants can fill all the workers without ever reaching their limits.
func (s *Scanner) choose(q *queue, page Page) map[string]*parking.Line {
	demands := demandsOf(page)
	// A line that nobody else gains from would only hold up the lock's other users.
	isShared := page.More || slices.ContainsFunc(page.Jobs, func(job parking.Queued) bool { return job.Name != page.Jobs[0].Name })
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	q.forgetIdle(now)
	q.frequent = map[string]bool{}
	chosen := map[string]*parking.Line{}
	for name, d := range demands {
		lock, busy := q.busy[name]
		switch {
		case lock.Length+d.jobs < backlogFactor*d.capacity:
		case busy || isShared && d.isMain && (d.isRun() || q.isSlow(len(page.Jobs))):
			chosen[name] = new(lock.Line)
			lock.Length, lock.until = lock.Length+d.jobs, now.Add(busyFor)
			q.busy[name] = lock
		default:
			q.frequent[name] = true
		}
	}
	return chosen
}

func demandsOf(page Page) map[string]demand {
	demands := map[string]demand{}
	for i, job := range page.Jobs {
		if job.Running {
			continue
		}
		for _, wait := range job.Waits {
			terms := wait.Terms
			d, known := demands[wait.Lock]
			if !known {
				d.first = i
			}
			d.jobs, d.last = d.jobs+1, i
			d.capacity = max(terms.Limit/terms.Weight, 1)
			d.isMain = wait.Lock == job.Name && terms.Limit != 0
			demands[wait.Lock] = d
		}
	}
	return demands
}

// barriers are the locks that a job further up in the page may want, although it is left to its delivery.
type barriers struct {
	locks map[string]bool
	// unknown says that the locks of such a job are not known.
	unknown bool
}

// holdBack reports whether a job must be left alone, and notes it if so. The jobs come in their order.
func (b *barriers) holdBack(job parking.Queued) bool {
	if job.Sequence != "" && !job.Unsure { // it has its place in the order
		return false
	}
	isBarred := func(wait session.Wait) bool { return b.locks[wait.Lock] }
	if !job.Unsure && !slices.ContainsFunc(job.Waits, isBarred) && (!b.unknown || !job.Policy.IsOrdered()) {
		return false
	}
	if job.Sequence != "" || job.Running && !job.Policy.IsOrdered() {
		return true // it most likely has its place
	}
	if b.locks == nil {
		b.locks = map[string]bool{}
	}
	for _, wait := range job.Waits {
		b.locks[wait.Lock] = true
	}
	b.unknown = b.unknown || len(job.Waits) == 0
	return true
}

// putBack parks or defers the jobs that want any of the chosen locks, and returns their number.
func (s *Scanner) putBack(ctx context.Context, page Page, chosen map[string]*parking.Line, readAfter store.Time) (n int, _ error) {
	if len(chosen) == 0 {
		return 0, nil
	}
	parked, deferred := s.parker.NewEnrollment(len(page.Jobs), readAfter), map[string]bool{}
	var ahead barriers
	for i, job := range page.Jobs {
		at := slices.IndexFunc(job.Waits, func(wait session.Wait) bool { return chosen[wait.Lock] != nil })
		switch {
		case ahead.holdBack(job), at < 0:
		case job.Policy.IsOrdered():
			deferred[job.Name] = true
			parked.PutBacks[i] = &jobdriver.PutBack{
				Lock: job.Name, Marker: jobdriver.OrderMarker, Namespace: job.Namespace, Delay: jobdriver.DeferDelay,
			}
		default:
			line := chosen[job.Waits[at].Lock]
			parked.Add(ctx, i, job, job.Waits[at], *line)
			line.Length++
		}
	}
	unplaced := parked.Commit(ctx)
	done, err := page.PutBack(ctx, parked.PutBacks)
	for name := range deferred {
		s.advance(ctx, name)
	}
	if err != nil {
		// A job with a put-back may or may not have been taken out of its queue, and needs its place for both.
		parked.Correct(s.parker.Context(), slicex.Map(parked.PutBacks, func(back *jobdriver.PutBack) bool { return back != nil }))
		return 0, err
	}
	parked.Correct(s.parker.Context(), done)
	for _, isDone := range done {
		if isDone {
			n++
		}
	}
	return n, unplaced
}
