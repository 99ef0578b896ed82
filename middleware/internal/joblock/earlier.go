package joblock

import (
	"context"
	"errors"
	"time"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/background"
)

const (
	// joinWait is how long jobs wait for an earlier one of a type that may never come to the middleware. A
	// longer wait would hold them up for all of that one's work, which may in turn wait for them.
	joinWait = 250 * time.Millisecond
	// nameWait is how long they wait to learn an earlier job's name. It could be any, so that holds up the whole queue.
	nameWait = 10 * time.Second
	// keyTries is how often a key function is called, within joinWait, before its error counts.
	keyTries = 3
	// searchPause is the least time for which a search waits before it reads again.
	searchPause = 25 * time.Millisecond
)

var errLongSearch = errors.New("the key function is slow for earlier jobs, or many have to join")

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

// JoinEarlier has those of the jobs that read gives, in their order, join job's sequence if they belong
// there. read reports whether it will give more once those have.
//
// Key functions may be slow, so it fails once it has used its [Stay]. Their calls go on, and serve the next search.
// A job on its last attempt does not wait for them, since a crash would end it unrun.
func (g *Guard[J]) JoinEarlier(ctx context.Context, job jobdriver.OrderedJob, read func() (_ []Earlier[J], more bool, _ error)) error {
	for start, stay := time.Now(), Stay(ctx); ; {
		jobs, more, err := read()
		if err != nil {
			return err
		}
		waited, err := g.joinInOrder(ctx, jobs, job.Lock, max(searchPause, time.Since(start)/4))
		switch {
		case err != nil || !more && !waited:
			return err
		case time.Since(start) > stay, waited && job.LastAttempt:
			return errLongSearch
		}
	}
}

// joinInOrder stops at the first job that is in doubt, and then returns after the pause.
func (g *Guard[J]) joinInOrder(ctx context.Context, jobs []Earlier[J], name string, pause time.Duration) (waited bool, _ error) {
	paused, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	namings := make([]*naming, len(jobs))
	for i, job := range jobs {
		if !job.Named {
			jobs[i].Comes = job.Comes || g.HasLocked(job.Queue, job.Type)
			namings[i] = g.startNaming(ctx, jobs[i])
		}
	}
	for i, job := range jobs {
		joins, doubt := job.Named, false
		if !joins {
			joins, doubt = namings[i].decide(paused, name, job.Comes, job.Running)
		}
		if doubt {
			<-paused.Done()
			return true, ctx.Err()
		} else if !joins {
			continue
		}
		if err := job.Join(ctx); err != nil {
			return false, err
		}
	}
	return false, nil
}

// naming is a call of the key function on an earlier job. All the searches of a process share it.
type naming struct {
	start time.Time
	done  chan struct{} // closed once the rest is set
	end   time.Time
	name  string // empty if the function has failed
}

func (g *Guard[J]) startNaming(ctx context.Context, job Earlier[J]) *naming {
	return g.namings.Update(inQueue{job.Queue, job.Key}, func(n *naming, known bool) *naming {
		if known {
			return n
		}
		n = &naming{start: time.Now(), done: make(chan struct{})}
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), nameWait)
			defer cancel()
			for try := 1; ; try++ {
				var err error
				// For another middleware's job, an error is to be expected.
				if n.name, err = g.storedName(ctx, job.Job); err == nil || !job.Comes || try == keyTries || !background.Sleep(ctx, joinWait/keyTries) {
					break
				}
			}
			n.end = time.Now()
			close(n.done)
		}()
		return n
	})
}

// decide reports whether the job is to join the sequence name, or whether that is still in doubt. It waits
// for the key function until ctx ends.
func (n *naming) decide(ctx context.Context, name string, comes, running bool) (joins, doubt bool) {
	isRecent := time.Since(n.start) < nameWait
	if isRecent {
		select {
		case <-n.done:
		case <-ctx.Done():
		}
	}
	select {
	case <-n.done:
	default:
		return false, isRecent
	}
	return n.name == name && comes, n.name == name && !comes && running && time.Since(n.end) < joinWait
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
