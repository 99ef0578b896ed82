package joblock

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/queuedlock/qlock/internal/background"
)

// joinWait is how long a job waits for an earlier one of a type that may never come to the middleware. A
// longer wait would hold it up for all of that one's work, which may in turn wait for it.
const joinWait = 250 * time.Millisecond

var errLongSearch = errors.New("the search for earlier jobs takes long, and goes on at the next delivery")

// Earlier is a job that is in no sequence, and came before one that is about to join.
type Earlier[J any] struct {
	Job         J
	Queue, Type string
	// Key tells it from any other job of its queue.
	Key string
	// Named says that its own worker has given it the name that is searched for.
	Named bool
	// Comes says that jobs of its type are known to come to the middleware.
	Comes   bool
	Running bool
	// Join adds it to the sequence.
	Join func(context.Context) error
}

// JoinEarlier has those of the jobs that read gives, in their order, join the sequence name if they belong
// there. read reports whether it will give more once those have.
//
// Key functions may be slow, so it fails after a quarter of ctx's time. The next call goes on from there.
func (g *Guard[J]) JoinEarlier(ctx context.Context, name string, read func() (_ []Earlier[J], more bool, _ error)) error {
	jobs, more, err := read()
	start, limit := time.Now(), Stay(ctx)
	isLate := func() bool { return time.Since(start) > limit }
	for waitEnd := (time.Time{}); err == nil; jobs, more, err = read() {
		if jobs, err = g.withName(ctx, jobs, name, isLate); err != nil {
			return err
		}
		if waitEnd.IsZero() {
			waitEnd = time.Now().Add(joinWait)
		}
		for _, job := range jobs {
			if job.Named || job.Comes || g.HasLocked(job.Queue, job.Type) {
				if err := job.Join(ctx); err != nil {
					return err
				}
			} else if job.Running && time.Now().Before(waitEnd) {
				more = true
				background.Sleep(ctx, joinWait/10)
				break
			}
		}
		if !more {
			return nil
		} else if isLate() && time.Now().After(waitEnd) {
			return errLongSearch
		}
	}
	return err
}

// withName returns those of jobs that have the name.
func (g *Guard[J]) withName(ctx context.Context, jobs []Earlier[J], name string, isLate func() bool) (found []Earlier[J], _ error) {
	has, called := make([]bool, len(jobs)), false
	// Several workers search the same jobs at once. In different orders, they share the calls.
	for _, i := range rand.Perm(len(jobs)) {
		job := jobs[i]
		key := [2]string{job.Queue, job.Key}
		its, known := g.names.get(key)
		if !known && !job.Named {
			if called && isLate() {
				return nil, errLongSearch
			}
			its, called = g.StoredName(ctx, job.Job), true
			if ctx.Err() != nil { // which may be why it has no name
				return nil, ctx.Err()
			}
			g.names.update(key, func(string, bool) string { return its })
		}
		has[i] = job.Named || its == name
	}
	for i, job := range jobs {
		if has[i] {
			found = append(found, job)
		}
	}
	return found, nil
}

// Stay returns how long a job with the given context may spend on finding its place. That leaves most of its
// time for its work.
func Stay(ctx context.Context) time.Duration {
	deadline, bounded := ctx.Deadline()
	if !bounded {
		return time.Minute
	}
	return time.Until(deadline) / 4
}
